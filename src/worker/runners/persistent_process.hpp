#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ctq/bytes.hpp"
#include "os/system.hpp"
#include "worker/runner.hpp"
#include "worker/runners/crash_loop_backoff.hpp"
#include "worker/runners/group_sizer.hpp"
#include "worker/runners/persistent_protocol.hpp"
#include "worker/runners/request_group.hpp"

namespace ctq::worker {

/// The channel to one persistent process: pipes for a local process, an ssh session for a remote one. The transport
/// passes the process's output to `PersistentProcess::on_stdout` and `on_stderr`, but never from within these methods.
class PersistentTransport {
public:
    virtual ~PersistentTransport() = default;

    /// Makes the barrier of `run` outlive this worker, before the process gets any of its requests.
    virtual void begin_run(Run& run) = 0;
    /// Writes `request_lines`, which may be empty, and restarts the `timeout` of the oldest pending request.
    virtual void send_requests(std::string_view request_lines, Duration timeout) = 0;
    /// Cancels the timeout once no request is pending.
    virtual void end_run() = 0;
    /// Returns false once the process has exited or is being terminated, even if its exit has not been delivered.
    virtual bool is_running() const = 0;
    /// Returns false if the process is known not to have read every request.
    virtual bool is_input_consumed() const = 0;
    /// Returns true if the process's program or script has been modified or replaced since the process started.
    virtual bool has_program_changed() = 0;
    /// Closes the process's standard input, and terminates the process after `timeout` or the grace period, whichever
    /// is longer. A `timeout` of nothing leaves the timeout of the current request in force.
    virtual void close_input(std::optional<Duration> timeout) = 0;
    /// Terminates the process. Its result has `is_stopped` set.
    virtual void request_stop() = 0;
};

/// The state that the processes of one `PersistentPool` share.
struct PersistentPoolState {
    CrashLoopBackoff backoff;
    /// Receives the processes' standard error.
    Sink echo_output;
    /// The tasks of which a process has given a surplus answer. Their unnamed answers are verified one by one.
    std::set<const Task*> tasks_with_surplus;
    /// By task name.
    std::map<std::string, GroupSizer> group_sizers;
};

/// The state machine of one persistent process, local or remote: it matches answers to requests, and decides what a
/// protocol error or an exit means for the pending ones.
///
/// A run of a fast task is a group of requests. A process with named answers gets several of them at a time, and their
/// results are recorded together. Any other process gets a request only when the previous result has been written. A
/// group that takes too long *stalls*: it keeps only its pending requests, and each result is recorded at once.
///
/// A surplus line shifts all later unnamed answers, and may be detected only when the process exits. Such answers are
/// recorded at once, but remain *unconfirmed* until then. A surplus answer retracts all of them.
class PersistentProcess {
public:
    enum class State {
        /// It can accept a run. Its next state is `busy`, `closing`, or `failed` if it writes anything.
        idle,
        /// It has a run. The last valid answer returns it to `idle`.
        busy,
        /// Its input is closed, and its answer is withheld until it has exited without a surplus answer.
        verifying,
        /// Its input is closed and it is expected to exit. Standard output other than an answer is ignored.
        closing,
        /// It violated the protocol and is being terminated. Its run is completed when it has exited.
        failed,
    };

    /// Starts the process and returns the transport that feeds the given state machine. Throws if it cannot start.
    using TransportFactory = std::function<std::unique_ptr<PersistentTransport>(PersistentProcess&)>;

    /// Starts a process for the task, queue and slot of `run`.
    PersistentProcess(const Run& run, PersistentPoolState& pool_state, const TransportFactory& make_transport);
    PersistentProcess(const PersistentProcess&) = delete;
    PersistentProcess& operator=(const PersistentProcess&) = delete;

    State state() const { return state_; }
    /// When the last answer arrived.
    os::SteadyClock::time_point idle_since() const { return idle_since_; }
    /// Returns null if the process has no run.
    const Run* get_current_run() const { return group_ ? &group_->run() : nullptr; }

    bool has_unconfirmed_answers() const { return !unconfirmed_answers_.empty(); }
    /// Returns true if an idle process must get no more requests: its program has changed, or it has reached the limit
    /// on unconfirmed answers.
    bool needs_replacement() const;

    /// Returns true if the process is idle and has not exited.
    bool is_available() const { return state_ == State::idle && transport_->is_running(); }
    /// `task_name` matters because one `Task` may serve many names, and the process has its name in `CTQ_TASK`.
    bool is_serving_task(const Task& task, std::string_view task_name) const;
    /// Returns true if the process is available, and has the arguments and environment that `run` would give it.
    bool can_accept_run(const Run& run) const;

    /// Requires `State::idle`. `run` is completed by a later `on_stdout`, `poll_group` or `on_exit`.
    void start_run(Run& run);
    /// Detects that the current group has stalled. Returns the delay until the next call, if one is needed.
    std::optional<Duration> poll_group(os::SteadyClock::time_point now);
    /// Requires `State::idle`.
    void close_input();

    void on_stdout(std::string_view bytes);
    /// Attributes `bytes` to the pending requests, if there are any.
    void on_stderr(std::string_view bytes);
    /// Completes the run, if there is one. At most the oldest pending request uses an attempt.
    void on_exit(CommandResult result);

private:
    size_t count_pending_requests() const { return group_ ? group_->pending_count() : 0; }
    /// Sends as many requests of the group as the process may have, and restarts the timeout.
    void send_requests();

    /// Handles `answer_buffer_` once it has a complete line or cannot become an answer. At most one request is pending.
    void process_single_answer();
    /// Handles the complete lines in `answer_buffer_` for a group that is pipelined.
    void process_pipelined_answers();
    /// Handles `answer_buffer_` after the input has been closed.
    void process_final_output();
    void accept_single_answer(const PersistentAnswer& answer);
    JobResult make_answer_result(const PersistentAnswer& answer) const;
    /// After new results: ends the run, or passes on the results that are due and sends further requests.
    void advance_group();
    void finish_run();

    /// Retracts the unconfirmed answers, and makes later processes of the task verify theirs.
    void on_surplus_answer();
    /// Enters `State::failed` and terminates the process. `description` becomes the reason of the request's error.
    void fail_protocol(const std::string& description);
    /// Returns the result of the oldest pending request, after the process has exited with `exit_result`.
    JobResult make_exit_result(CommandResult exit_result);

    const Task& task_;
    std::string task_name_;
    std::string queue_;
    size_t slot_number_;
    PersistentPoolState& pool_state_;
    GroupSizer& group_sizer_;
    CompletionQueue& completion_queue_;

    State state_ = State::idle;
    /// The current run. It is set in `State::busy` and `State::verifying`, and may be set in `State::failed`.
    std::optional<RequestGroup> group_;
    os::SteadyClock::time_point group_started_at_;
    bool has_group_stalled_ = false;
    /// Set in `State::verifying`.
    std::optional<PersistentAnswer> withheld_answer_;
    /// Standard output that does not yet form a complete line.
    std::string answer_buffer_;
    /// Set in `State::failed`.
    std::string protocol_error_;
    bool has_answered_ = false;
    /// True once the process has given a named answer. All its later answers must be named.
    bool has_named_answer_ = false;
    /// True once it has written to standard error after its first answer. It then gets one request at a time, because
    /// the order of writes to two pipes is unknown.
    bool has_request_output_ = false;
    /// True if answers were retracted. It is then unknown which request caused the surplus.
    bool has_retracted_answers_ = false;
    std::vector<UnconfirmedAnswer> unconfirmed_answers_;
    os::SteadyClock::time_point requested_at_;
    Duration max_response_time_{};
    os::SteadyClock::time_point idle_since_;
    /// Last, because its factory receives this object.
    std::unique_ptr<PersistentTransport> transport_;
};

}  // namespace ctq::worker
