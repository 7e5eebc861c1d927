#pragma once

#include <functional>
#include <optional>

#include "os/process.hpp"
#include "os/system.hpp"
#include "worker/command_result.hpp"

namespace ctq::worker {

/// How to start and supervise a child process. The callbacks run on the event loop's thread.
struct ChildSpec {
    /// `ChildProcess` sets the session and the output descriptors, and the input if that is a pipe.
    os::SpawnOptions spawn_options;
    /// The time from the start until termination. 0 means no timeout.
    Duration timeout{};
    Sink on_stdout = ignore;
    /// Receives standard error. If it is null, standard error is merged into `on_stdout`.
    Sink on_stderr;
    /// Called once, after all output has been delivered. The result's `output` is empty.
    std::function<void(CommandResult)> on_exit;
    /// Exit codes besides 0 after which the child's descendants may keep running.
    std::vector<int64_t> success_codes;
    /// If not empty, standard input is a pipe, and this message is written to it instead of sending SIGTERM.
    std::string stop_message;
    /// True if it is not a task's command. `stop_commands`, suspension and the watchdog ignore it.
    bool is_helper = false;
    /// True for a persistent command: standard input is a pipe, and standard error is delivered before standard output,
    /// so that it is attributed to the request that the next answer completes.
    bool is_persistent = false;
};

/// A child process in its own session, with all its descendants. It is finished when it has exited successfully, or
/// else when its whole process tree has exited. The tree gets SIGTERM, and SIGKILL after the grace period. Processes
/// that survive SIGKILL are listed in the result.
///
/// The class is not thread-safe. Only `deliver_output` and `deliver_result` invoke callbacks, so any thread that holds
/// the supervisor's mutex may call the other methods.
class ChildProcess {
public:
    using Instant = os::SteadyClock::time_point;

    /// Starts the process, or throws. `run_id` must be unique: it tags the environment of the process tree.
    ChildProcess(ChildSpec spec, int64_t run_id, Duration grace_period);

    pid_t pid() const { return static_cast<pid_t>(process_tree_.leader_pid); }
    bool is_helper() const { return spec_.is_helper; }

    struct Stream {
        /// The write end stays open in this process, so that the child's exit causes one wake-up (SIGCHLD) rather than
        /// two (SIGCHLD and end of file).
        os::Pipe pipe;
        std::string buffered_output;

        /// Reads once, through the scratch `buffer`, into `buffered_output`. Returns false if no data was available.
        bool read_into_buffer(std::string& buffer);
    };
    std::vector<Stream>& streams() { return streams_; }

    /// For a persistent child whose buffered standard output has several lines: reads standard error through the
    /// scratch `buffer`. Only the first of those answers is known to precede the poll that found standard error empty.
    void read_output_of_answers(std::string& buffer);

    /// Returns true if the child has not exited and its termination has not begun.
    bool is_running() const { return state_ == State::running; }
    /// Returns the index in `streams()` of the stream that is delivered at position `delivery_index`.
    size_t get_stream_index(size_t delivery_index) const {
        return spec_.is_persistent ? streams_.size() - 1 - delivery_index : delivery_index;
    }

    /// Writes `bytes` to standard input, which must be a pipe. It buffers what does not fit, and never blocks.
    void write_stdin(std::string_view bytes);
    /// Writes `message` to standard input every `interval`, unless earlier input is still buffered.
    void start_heartbeat(std::string_view message, Duration interval);
    /// Returns true if a persistent child has read everything that was written to it.
    bool is_input_consumed() const {
        return stdin_buffer_.empty() && (!stdin_reader_ || stdin_reader_.is_pipe_empty());
    }
    void close_stdin();
    /// Restarts the timeout from now. 0 cancels it. Has no effect once termination has begun.
    void set_timeout(Duration timeout);
    /// Replaces the timeout by SIGKILL at `deadline`. The result does not report a timeout.
    void schedule_kill(Instant deadline);

    /// Records that the child has been reaped. `has_adopted_children` returns whether the worker, as subreaper, has
    /// children that it did not start.
    void record_exit(const os::ExitStatus& status, const std::function<bool()>& has_adopted_children);
    /// Begins termination, with `is_stopped` set in the result. A second call escalates to SIGKILL.
    void request_stop();
    /// Rescans the process tree, and sends it `signal_number` unless that is 0.
    void signal_process_tree(int signal_number);
    /// Postpones the current deadline by `extension`, the time for which the child was suspended.
    void extend_deadline(os::SteadyClock::duration extension);

    /// Enforces the deadline and writes buffered input. Returns the time of the next call.
    Instant process_timers(Instant now);
    bool is_finished() const { return state_ == State::finished; }

    /// Passes `bytes` to the callback of stream `stream_index`.
    void deliver_output(size_t stream_index, std::string_view bytes) const;
    /// Calls `on_exit`. Requires `is_finished()`.
    void deliver_result(bool is_terminated_by_watchdog);

private:
    /// The state only advances, in this order, and may skip states.
    enum class State {
        running,
        /// SIGTERM or the stop message has been sent, or `schedule_kill` has been called.
        terminating,
        /// SIGKILL has been sent.
        killing,
        finished,
    };

    /// Enters the next state, and sends the signal or message that goes with it.
    void escalate_termination(Instant now);
    bool has_live_processes();
    /// Writes buffered input and a heartbeat that is due. Returns the time of the next call.
    Instant flush_stdin(Instant now);

    ChildSpec spec_;
    Duration grace_period_;
    os::ProcessTreeSelector process_tree_;
    std::vector<Stream> streams_;
    State state_ = State::running;
    /// When to call `escalate_termination`.
    Instant deadline_ = Instant::max();
    std::optional<os::ExitStatus> exit_status_;
    CommandResult result_;

    os::File stdin_writer_;
    /// The read end of a persistent child's input. It stays open so that unread requests can be detected.
    os::File stdin_reader_;
    std::string stdin_buffer_;
    std::string heartbeat_message_;
    Duration heartbeat_interval_{};
    Instant next_heartbeat_at_ = Instant::max();
};

}  // namespace ctq::worker
