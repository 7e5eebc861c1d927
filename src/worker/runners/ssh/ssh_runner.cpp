#include "worker/runners/ssh/ssh_runner.hpp"

#include <algorithm>
#include <limits>
#include <list>
#include <map>
#include <utility>

#include "coordination/server_health.hpp"
#include "worker/attempts.hpp"
#include "worker/runners/persistent_pool.hpp"
#include "worker/runners/ssh/connection_manager.hpp"
#include "worker/runners/ssh/ssh_session.hpp"
#include "worker/runners/ssh/ssh_transport.hpp"

namespace ctq::worker {
namespace {

/// Below the limit on argument size of any operating system that a server may run.
constexpr size_t max_remote_argument_bytes = size_t{100} * 1024;
/// sshd may refuse a session because the previous one is still closing. This many consecutive rejections mean that it
/// allows none.
constexpr size_t max_consecutive_rejections = 20;

/// A session, the connection that it occupies, and the receiver of its output.
struct ActiveSession {
    ServerPool::ConnectionId connection;
    std::unique_ptr<SshSession> session;
    /// For a persistent command. `SshRunner::persistent_pool_` owns it.
    PersistentProcess* process = nullptr;
    /// For an ordinary command.
    OutputSample output_sample{OutputSample::default_max_bytes};
};

/// Assigns runs to servers, and feeds the outcome of each session back into the `ServerPool`.
class SshRunner final : public Runner {
public:
    explicit SshRunner(const RunnerContext& context)
        : context_(context),
          connections_(context, server_pool_),
          // The servers' slots already limit the number of idle processes.
          persistent_pool_(context.warn, context.echo_output, std::numeric_limits<size_t>::max()) {
        for (const auto& [name, server] : context.config.servers) server_pool_.add_server(name, server.slots);
    }

    bool has_capacity(const Task& task, const BatchKey& key) const override {
        if (!persistent_pool_.backoff().can_start(task)) return false;
        const auto is_reusable = [&](const ActiveSession& active) {
            return is_idle_on_eligible_server(active, task, key.server) &&
                   active.process->is_serving_task(task, key.task);
        };
        return select_connection(task, key.server).has_value() || std::ranges::any_of(sessions_, is_reusable);
    }

    size_t get_group_size(const Task& task, const BatchKey& key) const override {
        return persistent_pool_.get_group_size(task, key.task);
    }

    void on_jobs_waiting(const Task& task, const BatchKey& key) override {
        ssh_path_ = task.program;
        waiting_requirements_[key] = make_requirements(task, key.server);
        server_pool_.request_connections(waiting_requirements_[key]);
        if (persistent_pool_.backoff().can_start(task) && !has_capacity(task, key))
            evict_idle_session(task, key.server);
    }

    size_t assign_run(Run& run) override {
        const std::string& pinned_server = run.jobs.front().state.server;
        for (const ActiveSession& active : sessions_) {
            if (active.process != nullptr && active.process->needs_replacement()) active.process->close_input();
        }
        const auto reusable = std::ranges::find_if(sessions_, [&](const ActiveSession& active) {
            return is_idle_on_eligible_server(active, *run.task, pinned_server) && active.process->can_accept_run(run);
        });
        assigned_process_ = reusable == sessions_.end() ? nullptr : reusable->process;
        const auto connection =
            assigned_process_ != nullptr ? reusable->connection : select_connection(*run.task, pinned_server);
        if (!connection) evict_idle_session(*run.task, pinned_server);
        if (!connection || (assigned_process_ == nullptr && !connections_.verify_socket(*connection))) return 0;
        run.slot_guards.push_back(
            context_.slots.try_acquire(get_slot_pool(connection->server), run.format_description()));
        if (!run.slot_guards.back()) return 0;
        assigned_connection_ = *connection;
        run.server = connection->server;
        if (run.task->is_persistent) return run.jobs.size();
        return run.task->command.count_fitting_jobs(run.jobs, max_remote_argument_bytes);
    }

    void start_run(Run& run) override {
        if (run.task->is_persistent) {
            PersistentProcess& process = assigned_process_ != nullptr ? *assigned_process_ : start_process(run);
            return process.start_run(run);
        }
        ActiveSession& active = open_session(run, make_job_environment(run.get_values(), run.jobs));
        active.output_sample = OutputSample(run.task->max_output_bytes);
        active.session->set_output_sink([this, &active, &run](std::string_view bytes) {
            active.output_sample.append(bytes);
            run.output_tail->append(bytes);
            context_.echo_output(bytes);
        });
        active.session->begin_run(run);
    }

    bool confirm_answers() override { return persistent_pool_.confirm_answers(); }
    void begin_shutdown() override { persistent_pool_.begin_shutdown(); }

    bool has_processes() const override { return !sessions_.empty(); }

    WaitStatus poll_timers(Time store_time) override {
        const auto now = os::SteadyClock::now();
        const Duration session_delay = poll_sessions(now);
        WaitStatus status = persistent_pool_.poll_timers(store_time);
        const Duration poll_delay = std::min(session_delay, connections_.poll_connections(ssh_path_));
        status.schedule_poll(store_time + poll_delay);
        add_blockers(status, poll_delay <= 0ms, now);
        return status;
    }

private:
    /// An entry's later tasks stay on `pinned_server`, which ran its first task, if `task` may run there.
    static ServerPool::Requirements make_requirements(const Task& task, const std::string& pinned_server) {
        const bool is_pinned = std::ranges::contains(task.servers, pinned_server);
        return {is_pinned ? StringList{pinned_server} : task.servers, task.command.program()};
    }

    SlotPool get_slot_pool(const std::string& server) const {
        return make_server_slot_pool(server, context_.config.servers.at(server).slots);
    }

    /// Returns a connection for a new session of `task`, on a server whose slots other workers have not all taken.
    std::optional<ServerPool::ConnectionId> select_connection(const Task& task,
                                                              const std::string& pinned_server) const {
        ServerPool::Requirements requirements = make_requirements(task, pinned_server);
        std::erase_if(requirements.servers, [this](const std::string& server) {
            return !context_.slots.may_have_free_slot(get_slot_pool(server));
        });
        return server_pool_.select_connection(requirements, os::SteadyClock::now());
    }

    /// Returns true if `active` is an idle persistent command, of any task, on a server that `task` can use now.
    bool is_idle_on_eligible_server(const ActiveSession& active, const Task& task,
                                    const std::string& pinned_server) const {
        if (active.process == nullptr || !active.process->is_available()) return false;
        const std::string& server = active.connection.server;
        return std::ranges::contains(make_requirements(task, pinned_server).servers, server) &&
               context_.slots.may_have_free_slot(get_slot_pool(server));
    }

    /// Closes one idle persistent command, so that its session becomes free for `task`.
    void evict_idle_session(const Task& task, const std::string& pinned_server) {
        const auto idle_session = std::ranges::find_if(sessions_, [&](const ActiveSession& active) {
            return is_idle_on_eligible_server(active, task, pinned_server);
        });
        if (idle_session != sessions_.end()) idle_session->process->close_input();
    }

    /// Opens a session for the command of `run` on `assigned_connection_`. Throws if ssh cannot be started.
    ActiveSession& open_session(const Run& run, StringList environment) {
        const Task& task = *run.task;
        RemoteCommand command{.arguments = task.command.expand_arguments(run.get_values(), run.jobs),
                              .environment = std::move(environment),
                              .task_environment = task.environment,
                              .working_directory = task.working_directory,
                              .run_id = static_cast<int64_t>(os::generate_random_number() >> 1),
                              .heartbeat_timeout = context_.config.servers.at(run.server).heartbeat_timeout,
                              .grace_period = context_.config.timings.termination_grace,
                              .is_persistent = task.is_persistent};
        auto session = std::make_unique<SshSession>(
            context_, task, run.server, connections_.make_session_arguments(assigned_connection_), std::move(command));
        server_pool_.acquire_session(assigned_connection_);
        return sessions_.emplace_back(ActiveSession{assigned_connection_, std::move(session)});
    }

    PersistentProcess& start_process(const Run& run) {
        return persistent_pool_.start_process(run, [&](PersistentProcess& process) {
            ActiveSession& active = open_session(run, make_persistent_environment(run));
            active.process = &process;
            return std::make_unique<SshTransport>(*active.session, process, [this, &active] {
                // The back-off is per task, so a program that crashes on one server must not suspend the others.
                persistent_pool_.backoff().reset_failures(active.session->task());
                on_server_responded(active);
            });
        });
    }

    /// Polls the open sessions and finishes those whose ssh has exited. Returns the delay until the next call.
    Duration poll_sessions(os::SteadyClock::time_point now) {
        Duration poll_delay = 24h;
        for (auto active = sessions_.begin(); active != sessions_.end();) {
            if (!active->session->has_exited()) {
                poll_delay = std::min(poll_delay, (active++)->session->poll_timers(now));
                continue;
            }
            // It leaves the list first, so that it is finished only once even if the store throws.
            const ActiveSession exited_session = std::move(*active);
            active = sessions_.erase(active);
            finish_session(exited_session, now);
            poll_delay = 0ms;
        }
        return poll_delay;
    }

    /// Adds to `status` why the jobs that `on_jobs_waiting` has reported since the last call cannot start.
    /// `has_changed` is true if this poll has freed a session or opened a connection.
    void add_blockers(WaitStatus& status, bool has_changed, os::SteadyClock::time_point now) {
        const auto is_closing = [](const ActiveSession& active) {
            return active.session->current_run() == nullptr && !active.process->is_available();
        };
        const auto is_waiting_for_slot = [this](const std::string& server) {
            return context_.slots.is_waiting_for(get_slot_pool(server));
        };
        for (const auto& [key, requirements] : std::exchange(waiting_requirements_, {})) {
            if (has_changed || server_pool_.is_connecting(requirements) || std::ranges::any_of(sessions_, is_closing))
                status.blockers.push_back({.kind = Blocker::Kind::runner_starting, .is_transient = true});
            if (std::ranges::any_of(requirements.servers, is_waiting_for_slot))
                add_slot_blocker(context_.slots, status);
            if (const std::string reason = server_pool_.get_unavailable_reason(requirements, now); !reason.empty()) {
                status.blockers.push_back(
                    {.kind = Blocker::Kind::runner_unavailable,
                     .reason =
                         fmt::format("no server can run {}, so its entries stay in the queue: {}", key.task, reason)});
            }
        }
    }

    void finish_session(const ActiveSession& active, os::SteadyClock::time_point now) {
        const SshSession& session = *active.session;
        server_pool_.release_session(active.connection, now);
        CommandResult result = session.make_result();
        if (active.process != nullptr) {
            persistent_pool_.remove_process(*active.process, std::move(result));
        } else {
            result.output = active.output_sample.to_string();
            Run& run = *session.current_run();
            run.complete({make_job_result(run, std::move(result))});
        }
        if (session.current_run() == nullptr) return;
        if (!session.is_command_started()) return on_start_failed(active, now);
        // Without the script's final report the command may still run, so the barrier's extension must expire instead.
        if (!session.remote_status().has_ended()) return;
        session.release_barrier_extension();
        on_server_responded(active);
    }

    /// Clears the failures of the server and the program of `active`, which has delivered an exit status or an answer.
    void on_server_responded(const ActiveSession& active) {
        consecutive_rejection_count_ = 0;
        server_pool_.on_command_succeeded(active.connection);
        connections_.publish_availability(active.connection.server, "", "");
        connections_.publish_availability(active.connection.server, active.session->task().command.program(), "");
    }

    /// Handles a session that ended before its command started. The cause is a missing program, sshd's session limit,
    /// a stop request, a closed connection, or else a fault of the server.
    void on_start_failed(const ActiveSession& active, os::SteadyClock::time_point now) {
        const std::string& server = active.connection.server;
        const std::string& program = active.session->task().command.program();
        const RemoteStatus& remote_status = active.session->remote_status();
        const CommandResult& ssh_result = active.session->ssh_result();
        if (remote_status.is_program_missing) {
            server_pool_.mark_program_missing(server, program, now);
            return connections_.publish_availability(server, program, "has no command " + quote(program));
        }
        if (remote_status.is_session_refused) {
            const auto is_accepted_on_same_connection = [&](const ActiveSession& other) {
                return other.connection == active.connection && !other.session->remote_status().is_session_refused;
            };
            const auto accepted_count =
                static_cast<size_t>(std::ranges::count_if(sessions_, is_accepted_on_same_connection));
            server_pool_.limit_sessions(active.connection, accepted_count);
            if (accepted_count > 0 || ++consecutive_rejection_count_ < max_consecutive_rejections) return;
        }
        if (ssh_result.is_stopped || !connections_.verify_socket(active.connection)) return;
        const std::string reason =
            "a command did not start: " +
            (ssh_result.is_terminated ? ssh_result.termination_reason : remote_status.get_last_error());
        server_pool_.back_off_server(server, reason, now);
        connections_.publish_availability(server, "", reason);
    }

    const RunnerContext& context_;
    ServerPool server_pool_;
    ConnectionManager connections_;
    std::string ssh_path_;
    std::list<ActiveSession> sessions_;
    /// After `sessions_`, because its transports refer to them.
    PersistentPool persistent_pool_;
    /// Set by `assign_run` for `start_run`: the connection, and the idle process on it to reuse, or null.
    ServerPool::ConnectionId assigned_connection_;
    PersistentProcess* assigned_process_ = nullptr;
    /// What the jobs that found no capacity require, since the last `poll_timers`.
    std::map<BatchKey, ServerPool::Requirements> waiting_requirements_;
    size_t consecutive_rejection_count_ = 0;
};

}  // namespace

std::unique_ptr<Runner> make_ssh_runner(const RunnerContext& context) {
    return std::make_unique<SshRunner>(context);
}

}  // namespace ctq::worker
