#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "worker/command_line.hpp"

namespace ctq::worker {

/// Tracks the load, the connections and the back-off of each server. It performs no I/O: the ssh runner and the
/// `ConnectionManager` report events to it, with the current time.
class ServerPool {
public:
    using Instant = std::chrono::steady_clock::time_point;

    /// Below sshd's default MaxSessions of 10, because some sessions may still be closing.
    static constexpr size_t default_max_sessions = 8;

    /// Identifies one connection to a server.
    struct ConnectionId {
        std::string server;
        size_t index = 0;
        auto operator<=>(const ConnectionId&) const = default;
    };

    /// What a run requires: any one of `servers`, with `program` installed.
    struct Requirements {
        StringList servers;
        std::string program;
    };

    void add_server(const std::string& name, size_t slot_count);

    /// Returns an open connection with a free session, on the eligible server with the lowest relative load.
    std::optional<ConnectionId> select_connection(const Requirements& requirements, Instant now) const;
    /// Records that jobs are waiting, so that `begin_due_connections` connects to their servers.
    void request_connections(const Requirements& requirements);
    /// Returns true if a login is in progress on an eligible server that has no recorded error.
    bool is_connecting(const Requirements& requirements) const;
    /// Returns why no server meets `requirements`, or an empty string if one may.
    std::string get_unavailable_reason(const Requirements& requirements, Instant now) const;

    /// Returns the connections to open now, including probes after a back-off, and marks them as connecting.
    std::vector<ConnectionId> begin_due_connections(Instant now);
    /// Returns the earliest end of a back-off after `now`, for a server or a missing program.
    std::optional<Instant> get_next_probe_time(Instant now) const;

    void on_connected(const ConnectionId& connection);
    /// Records that an open connection was closed, as by sshd's idle timeout. It is reopened on demand.
    void on_closed(const ConnectionId& connection, Instant now);
    /// Stops assigning sessions to `connection`. `begin_due_connections` replaces it.
    void retire_connection(const ConnectionId& connection) { get_connection(connection).state = State::retired; }
    /// Returns true if `connection` is retired and has no sessions.
    bool is_drained(const ConnectionId& connection) const;
    /// Lowers the server's limit of sessions per connection to `other_session_count`, after it refused one more.
    void limit_sessions(const ConnectionId& connection, size_t other_session_count);
    void on_connection_failed(const ConnectionId& connection, const std::string& error, Instant now);
    /// Assigns nothing to the server `name` for a delay that doubles from 1 to 30 seconds, until
    /// `on_command_succeeded`.
    void back_off_server(const std::string& name, const std::string& error, Instant now);
    /// Excludes `server` for `program` for 30 seconds.
    void mark_program_missing(const std::string& server, const std::string& program, Instant now);

    void acquire_session(const ConnectionId& connection) { ++get_connection(connection).session_count; }
    void on_command_succeeded(const ConnectionId& connection) { servers_.at(connection.server).failure_count = 0; }
    void release_session(const ConnectionId& connection, Instant now) {
        --get_connection(connection).session_count;
        servers_.at(connection.server).last_used_at = now;
    }

private:
    enum class State { closed, connecting, open, retired };
    struct Connection {
        size_t session_count = 0;
        State state = State::closed;
    };
    struct Server {
        size_t slot_count = 0;
        size_t max_sessions_per_connection = default_max_sessions;
        std::vector<Connection> connections;
        Instant last_used_at;
        bool is_requested = false;
        unsigned failure_count = 0;
        Instant backoff_until;
        std::string last_error;
        /// The programs that were not found, each with the time of the next probe.
        std::map<std::string, Instant> missing_programs;

        size_t count_sessions() const;
        bool is_program_missing(const std::string& program, Instant now) const;
    };

    Connection& get_connection(const ConnectionId& connection) {
        return servers_.at(connection.server).connections.at(connection.index);
    }

    std::map<std::string, Server> servers_;
};

}  // namespace ctq::worker
