#include "worker/runners/ssh/connection_manager.hpp"

#include <boost/filesystem/operations.hpp>
#include <csignal>
#include <utility>

#include "coordination/server_health.hpp"
#include "util/duration.hpp"

namespace ctq::worker {
namespace {

constexpr Duration login_timeout = 30s;

/// The master opens no session (-N), which would count against MaxSessions and be closed by ChannelTimeout. ssh uses
/// the first value of each option, so mandatory options precede the user's, and defaults follow them.
StringList make_master_arguments(const ServerConfig& server, const std::string& socket_path) {
    StringList arguments{"ssh", "-S", socket_path, "-N"};
    for (const char* option : {"ControlMaster=yes", "ControlPersist=no", "BatchMode=yes", "RemoteCommand=none",
                               "ClearAllForwardings=yes", "ForkAfterAuthentication=no"})
        arguments.insert(arguments.end(), {"-o", option});
    arguments.insert(arguments.end(), server.ssh_options.begin(), server.ssh_options.end());
    const auto timeout_seconds = std::chrono::ceil<std::chrono::seconds>(server.heartbeat_timeout).count();
    arguments.insert(arguments.end(), {"-o", fmt::format("ConnectTimeout={}", timeout_seconds), "-o",
                                       fmt::format("ServerAliveInterval={}", (timeout_seconds + 2) / 3), "-o",
                                       "ServerAliveCountMax=3", "--", server.ssh});
    return arguments;
}

/// ssh runs ProxyJump, ProxyCommand and `Match exec` with $SHELL, which for a service account may refuse every command.
StringList make_master_environment() {
    const std::string shell = os::get_env("SHELL").value_or("");
    const bool is_usable = os::find_program(shell) && !shell.ends_with("/false") && !shell.ends_with("/true") &&
                           !shell.ends_with("/nologin");
    return is_usable ? StringList() : StringList{"SHELL=/bin/sh"};
}

}  // namespace

ConnectionManager::~ConnectionManager() {
    for (const auto& [connection, master] : masters_) context_.supervisor.terminate_helper(master.pid);
    remove_socket_directory();
}

void ConnectionManager::remove_socket_directory() {
    boost::system::error_code ignored_error;
    if (!socket_directory_.empty()) boost::filesystem::remove_all(socket_directory_, ignored_error);
}

void ConnectionManager::create_socket_directory() {
    os::Pipe pipe = os::Pipe::open();
    socket_directory_ = os::create_private_directory();
    context_.supervisor.start_child(
        {.spawn_options = {.program = "/bin/sh",
                           .arguments = {"sh", "-c", R"(trap '' TERM PIPE; read -r line; rm -rf -- "$1")", "sh",
                                         socket_directory_},
                           .stdin_fd = pipe.read_end.descriptor()},
         .on_exit = [](const CommandResult&) {},
         .is_helper = true});
    cleanup_pipe_ = std::move(pipe.write_end);
}

bool ConnectionManager::verify_socket(const ServerPool::ConnectionId& connection) {
    const auto master = masters_.find(connection);
    if (master == masters_.end()) return false;
    if (os::is_owned_by_current_user(socket_directory_) && os::is_owned_by_current_user(master->second.socket_path))
        return true;
    pool_.retire_connection(connection);
    return false;
}

StringList ConnectionManager::make_session_arguments(const ServerPool::ConnectionId& connection) const {
    return {"ssh", "-F", "/dev/null",          "-S",   masters_.at(connection).socket_path,
            "-T",  "-o", "ProxyCommand=false", "pool", std::string(remote_shell)};
}

void ConnectionManager::start_master(const std::string& ssh_path, const ServerPool::ConnectionId& connection) {
    if (!os::is_owned_by_current_user(socket_directory_)) create_socket_directory();
    const std::string socket_path = fmt::format("{}/{}", socket_directory_, ++socket_count_);
    const pid_t pid = context_.supervisor.start_child(
        {.spawn_options = {.program = ssh_path,
                           .arguments =
                               make_master_arguments(context_.config.servers.at(connection.server), socket_path),
                           .environment = make_master_environment(),
                           .working_directory = context_.config.base_directory,
                           .terminates_with_parent = true},
         .on_stderr = [this,
                       connection](std::string_view bytes) { masters_.at(connection).diagnostics.parse_stderr(bytes); },
         .on_exit = [this, connection](const CommandResult& /*result*/) { on_master_exit(connection); },
         .is_helper = true});
    masters_[connection] = {pid, socket_path, {}, os::SteadyClock::now()};
}

void ConnectionManager::on_master_exit(const ServerPool::ConnectionId& connection) {
    const Master master = std::move(masters_.extract(connection).mapped());
    const auto now = os::SteadyClock::now();
    // The server may only have closed an idle connection. If it is down, the next login fails.
    if (master.is_open && now > master.started_at + 500ms) return pool_.on_closed(connection, now);
    pool_.on_connection_failed(connection, master.diagnostics.get_last_error(), now);
    publish_availability(connection.server, "", master.diagnostics.get_last_error());
}

void ConnectionManager::publish_availability(const std::string& server, const std::string& program,
                                             const std::string& outage_reason) {
    const bool is_down = !outage_reason.empty();
    const auto [published, is_first_report] = published_outages_.try_emplace({server, program}, is_down);
    if (!is_first_report && std::exchange(published->second, is_down) == is_down) return;
    if (!is_down) return ServerHealth(context_.store).report_recovery(server, program);
    context_.warn(program.empty() ? fmt::format("server {} is unavailable: {}", server, outage_reason)
                                  : fmt::format("server {} {}", server, outage_reason));
    ServerHealth(context_.store).report_outage(server, program, outage_reason);
}

Duration ConnectionManager::poll_connections(const std::string& ssh_path) {
    const auto now = os::SteadyClock::now();
    for (const ServerPool::ConnectionId& connection : pool_.begin_due_connections(now)) {
        try {
            start_master(ssh_path, connection);
        } catch (const Error& error) {
            pool_.on_connection_failed(connection, error.what(), now);
        }
    }
    auto next_poll_at = pool_.get_next_probe_time(now).value_or(now + 24h);
    for (auto iterator = masters_.begin(); iterator != masters_.end();) {
        auto& [connection, master] = *iterator;
        if (pool_.is_drained(connection)) {
            context_.supervisor.terminate_helper(master.pid);
            pool_.on_closed(connection, now);
            iterator = masters_.erase(iterator);
            next_poll_at = now;
            continue;
        }
        // ssh creates the control socket once it has logged in.
        if (!master.is_open && os::is_owned_by_current_user(master.socket_path)) {
            master.is_open = true;
            pool_.on_connected(connection);
            publish_availability(connection.server, "", "");
            next_poll_at = now;
        } else if (!master.is_open && now >= master.started_at + login_timeout) {
            master.diagnostics.parse_stderr(
                fmt::format("\nthe login timed out after {}\n", format_duration(login_timeout)));
            os::signal_group(master.pid, SIGKILL);
        }
        if (!master.is_open)
            next_poll_at = std::min(
                next_poll_at, now + std::clamp<os::SteadyClock::duration>((now - master.started_at) / 20, 2ms, 100ms));
        ++iterator;
    }
    return std::chrono::ceil<Duration>(next_poll_at - now);
}

}  // namespace ctq::worker
