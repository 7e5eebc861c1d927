#pragma once

#include <optional>
#include <string>

#include "worker/runners/local_command.hpp"
#include "worker/runners/ssh/remote_script.hpp"

namespace ctq::worker {

/// One command on a server: the local ssh process, and the worker's side of the protocol in remote_script.hpp. An
/// ordinary command has one run. A persistent command has one run after another.
///
/// The server's processes cannot hold the worker's locks. So while a run is active, the session keeps extending the
/// run's barrier to the time by which the script will have terminated the command if the heartbeats stop.
class SshSession {
public:
    /// Starts ssh with `ssh_arguments`, and sends it the script for `command`. Throws if ssh cannot be started.
    SshSession(const RunnerContext& context, const Task& task, std::string server, const StringList& ssh_arguments,
               RemoteCommand command);
    SshSession(const SshSession&) = delete;
    SshSession& operator=(const SshSession&) = delete;

    const Task& task() const { return task_; }
    const RemoteCommand& command() const { return command_; }
    const RemoteStatus& remote_status() const { return remote_status_; }
    /// Null while a persistent command has no request.
    Run* current_run() const { return current_run_; }
    /// False until the start message has been sent. Until then the command cannot have run.
    bool is_command_started() const { return is_command_started_; }
    /// True once ssh has exited, so that `make_result` can be called.
    bool has_exited() const { return state_ == State::exited; }
    /// Returns false once the command has ended or is being terminated.
    bool is_running() const;

    /// `on_output` receives the command's standard output and standard error, which share one stream.
    void set_output_sink(Sink on_output) { on_output_ = std::move(on_output); }

    /// Makes `run` the current run and starts its timeout. A later `poll_timers` extends the barrier, and only then
    /// starts the command.
    void begin_run(Run& run);
    /// For a persistent command: restarts the `timeout`. The next `poll_timers` sends `request_lines`, after it has
    /// extended the barrier.
    void send_requests(std::string_view request_lines, Duration timeout);
    /// For a persistent command that has answered: cancels the timeout and the barrier's extension.
    void end_run();
    /// Returns true if a request is waiting for its barrier to be extended.
    bool has_unsent_request() const { return !unsent_requests_.empty(); }
    /// Closes a persistent command's standard input; see `PersistentTransport::close_input`.
    void close_input(std::optional<Duration> timeout);
    void request_stop();

    /// Advances the protocol, and returns the delay until the next call. Requires `!has_exited()`.
    Duration poll_timers(os::SteadyClock::time_point now);

    /// The result of the local ssh process. Requires `has_exited()`.
    const CommandResult& ssh_result() const { return ssh_result_; }
    /// Returns the result of the remote command, without its output. Requires `has_exited()`.
    CommandResult make_result() const;
    /// Once the script has reported the command's end: cancels the extension of the current run's barrier, and
    /// detaches the barrier if processes have survived on the server.
    void release_barrier_extension() const;

private:
    enum class State {
        /// The script has until `ready_deadline_` to report that it is ready.
        awaiting_ready,
        /// The script is ready, and accepts the start message and requests.
        ready,
        /// The script has finished or never became ready, and ssh is about to exit or be killed.
        closing,
        /// ssh has exited, and `ssh_result_` is set.
        exited,
    };

    void on_ssh_stderr(std::string_view bytes);
    void begin_closing(os::SteadyClock::time_point kill_deadline);
    /// Extends the barrier of `run` when that is due, and sends what has been waiting for the extension.
    void advance_run(Run& run, os::SteadyClock::time_point now);
    Duration get_heartbeat_interval() const { return command_.heartbeat_timeout / 5; }

    const RunnerContext& context_;
    const Task& task_;
    std::string server_;
    RemoteCommand command_;
    pid_t ssh_pid_ = 0;
    Sink on_output_ = ignore;
    DelimitedOutput output_;
    RemoteStatus remote_status_;
    CommandResult ssh_result_;

    State state_ = State::awaiting_ready;
    os::SteadyClock::time_point ready_deadline_;
    os::SteadyClock::time_point next_extension_at_;
    bool is_command_started_ = false;
    Run* current_run_ = nullptr;
    std::string unsent_requests_;
    uint64_t request_count_ = 0;
};

}  // namespace ctq::worker
