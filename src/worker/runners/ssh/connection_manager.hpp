#pragma once

#include <map>
#include <string>

#include "worker/runners/local_command.hpp"
#include "worker/runners/ssh/remote_script.hpp"
#include "worker/runners/ssh/server_pool.hpp"

namespace ctq::worker {

/// Runs an ssh master process for each connection of a `ServerPool`, with its control socket in a private directory.
/// The masters exit and the directory is removed when the worker exits, even if it is killed.
class ConnectionManager {
public:
    ConnectionManager(const RunnerContext& context, ServerPool& pool) : context_(context), pool_(pool) {}
    ConnectionManager(const ConnectionManager&) = delete;
    ConnectionManager& operator=(const ConnectionManager&) = delete;
    ~ConnectionManager();

    /// Starts the masters that the pool requests, with the program `ssh_path`, and aborts logins that time out. Returns
    /// the delay until the next call.
    Duration poll_connections(const std::string& ssh_path);

    /// Returns true if `connection` can take a new session. If its socket was removed, as by a cleanup of the temporary
    /// directory, it retires the connection.
    bool verify_socket(const ServerPool::ConnectionId& connection);
    /// Returns the argv of an ssh that starts a shell over `connection`, and cannot fall back to a login of its own.
    StringList make_session_arguments(const ServerPool::ConnectionId& connection) const;

    /// Reports `server`, or `program` on it if that is not empty, as unavailable: in a warning, and in the store for
    /// `ctq servers`. An empty `outage_reason` reports recovery. Only changes are published.
    void publish_availability(const std::string& server, const std::string& program, const std::string& outage_reason);

private:
    struct Master {
        pid_t pid = 0;
        std::string socket_path;
        RemoteStatus diagnostics;
        os::SteadyClock::time_point started_at;
        bool is_open = false;
    };

    void start_master(const std::string& ssh_path, const ServerPool::ConnectionId& connection);
    void on_master_exit(const ServerPool::ConnectionId& connection);
    void create_socket_directory();
    void remove_socket_directory();

    const RunnerContext& context_;
    ServerPool& pool_;
    std::string socket_directory_;
    /// A helper process removes `socket_directory_` when this pipe is closed.
    os::File cleanup_pipe_;
    uint64_t socket_count_ = 0;
    std::map<ServerPool::ConnectionId, Master> masters_;
    /// For each server and program, true if it was last published as unavailable.
    std::map<std::pair<std::string, std::string>, bool> published_outages_;
};

}  // namespace ctq::worker
