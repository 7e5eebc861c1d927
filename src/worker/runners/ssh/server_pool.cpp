#include "worker/runners/ssh/server_pool.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "util/text.hpp"

namespace ctq::worker {
namespace {

constexpr Duration max_server_backoff = 30s;

}  // namespace

size_t ServerPool::Server::count_sessions() const {
    size_t total_count = 0;
    for (const Connection& connection : connections) total_count += connection.session_count;
    return total_count;
}

bool ServerPool::Server::is_program_missing(const std::string& program, Instant now) const {
    const auto entry = missing_programs.find(program);
    return entry != missing_programs.end() && entry->second > now;
}

void ServerPool::add_server(const std::string& name, size_t slot_count) {
    servers_[name].slot_count = slot_count;
}

std::optional<ServerPool::ConnectionId> ServerPool::select_connection(const Requirements& requirements,
                                                                      Instant now) const {
    std::optional<ConnectionId> best_connection;
    for (const std::string& name : requirements.servers) {
        const Server& server = servers_.at(name);
        if (server.backoff_until > now || server.is_program_missing(requirements.program, now) ||
            server.count_sessions() >= server.slot_count)
            continue;
        const auto connection = std::ranges::find_if(server.connections, [&](const Connection& candidate) {
            return candidate.state == State::open && candidate.session_count < server.max_sessions_per_connection;
        });
        if (connection == server.connections.end()) continue;
        const Server* best_server = best_connection ? &servers_.at(best_connection->server) : nullptr;
        if (best_server == nullptr ||
            server.count_sessions() * best_server->slot_count < best_server->count_sessions() * server.slot_count) {
            best_connection = ConnectionId{name, static_cast<size_t>(connection - server.connections.begin())};
        }
    }
    return best_connection;
}

void ServerPool::request_connections(const Requirements& requirements) {
    for (const std::string& name : requirements.servers) servers_.at(name).is_requested = true;
}

bool ServerPool::is_connecting(const Requirements& requirements) const {
    return std::ranges::any_of(requirements.servers, [&](const std::string& name) {
        // The worker does not wait for the probe of a server that has already failed.
        const Server& server = servers_.at(name);
        return server.last_error.empty() && std::ranges::any_of(server.connections, [](const Connection& connection) {
                   return connection.state == State::connecting;
               });
    });
}

std::string ServerPool::get_unavailable_reason(const Requirements& requirements, Instant now) const {
    StringList reasons;
    for (const std::string& name : requirements.servers) {
        const Server& server = servers_.at(name);
        const bool is_open = std::ranges::any_of(
            server.connections, [](const Connection& connection) { return connection.state == State::open; });
        if (server.is_program_missing(requirements.program, now)) {
            reasons.push_back(fmt::format("{} has no command {}", name, quote(requirements.program)));
        } else if (!server.last_error.empty() && (!is_open || server.backoff_until > now)) {
            reasons.push_back(fmt::format("{}: {}", name, server.last_error));
        } else {
            return "";
        }
    }
    return fmt::format("{}", fmt::join(reasons, "; "));
}

std::vector<ServerPool::ConnectionId> ServerPool::begin_due_connections(Instant now) {
    std::vector<ConnectionId> started_connections;
    for (auto& [name, server] : servers_) {
        if (!server.is_requested || server.backoff_until > now) continue;
        const auto count_connections = [&connections = server.connections](State state) {
            return static_cast<size_t>(std::ranges::count_if(
                connections, [&](const Connection& candidate) { return candidate.state == state; }));
        };
        // One login at a time, because sshd drops concurrent logins beyond MaxStartups.
        if (count_connections(State::connecting) > 0 ||
            count_connections(State::open) * server.max_sessions_per_connection >= server.slot_count)
            continue;
        auto connection = std::ranges::find_if(server.connections, [](const Connection& candidate) {
            return candidate.state == State::closed && candidate.session_count == 0;
        });
        if (connection == server.connections.end()) connection = server.connections.emplace(connection);
        connection->state = State::connecting;
        started_connections.push_back({name, static_cast<size_t>(connection - server.connections.begin())});
    }
    return started_connections;
}

std::optional<ServerPool::Instant> ServerPool::get_next_probe_time(Instant now) const {
    std::optional<Instant> next_probe_at;
    const auto update_next_probe = [&](Instant time) {
        if (time > now && (!next_probe_at || time < *next_probe_at)) next_probe_at = time;
    };
    for (const auto& [name, server] : servers_) {
        update_next_probe(server.backoff_until);
        for (const auto& [program, retry_at] : server.missing_programs) update_next_probe(retry_at);
    }
    return next_probe_at;
}

void ServerPool::on_connected(const ConnectionId& connection) {
    get_connection(connection).state = State::open;
    servers_.at(connection.server).last_error.clear();
}

void ServerPool::on_closed(const ConnectionId& connection, Instant now) {
    Server& server = servers_.at(connection.server);
    server.is_requested = server.count_sessions() > 0 || now < server.last_used_at + 1s;
    get_connection(connection).state = State::closed;
}

bool ServerPool::is_drained(const ConnectionId& connection) const {
    const Connection& state = servers_.at(connection.server).connections.at(connection.index);
    return state.state == State::retired && state.session_count == 0;
}

void ServerPool::limit_sessions(const ConnectionId& connection, size_t other_session_count) {
    size_t& max_sessions = servers_.at(connection.server).max_sessions_per_connection;
    max_sessions = std::clamp<size_t>(other_session_count, 1, max_sessions);
}

void ServerPool::on_connection_failed(const ConnectionId& connection, const std::string& error, Instant now) {
    get_connection(connection).state = State::closed;
    back_off_server(connection.server, error, now);
}

void ServerPool::back_off_server(const std::string& name, const std::string& error, Instant now) {
    Server& server = servers_.at(name);
    server.last_error = error;
    // Failures during a back-off do not extend it, so concurrent commands count as one failure.
    if (server.backoff_until <= now)
        server.backoff_until =
            now + std::min<Duration>(1s * (1 << std::min(server.failure_count++, 5U)), max_server_backoff);
}

void ServerPool::mark_program_missing(const std::string& server, const std::string& program, Instant now) {
    servers_.at(server).missing_programs[program] = now + max_server_backoff;
}

}  // namespace ctq::worker
