#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "ctq/timings.hpp"
#include "os/watchdog.hpp"
#include "worker/process/child_process.hpp"

namespace ctq::worker {

/// Blocks the signals that `ProcessSupervisor` handles, and returns their source. Call it before any thread starts.
os::SignalReader block_worker_signals();

/// Supervises the worker's child processes, and handles the worker's signals.
///
/// The event loop drives it through `wait_for_events`. Disk or database I/O can block the loop indefinitely, so after a
/// short delay a standby thread takes over: it reads output, sends heartbeats, enforces timeouts and handles signals.
/// That thread accesses only this object, under `mutex_`, and leaves all callbacks to the next `wait_for_events`. The
/// public methods are for the event loop's thread alone.
class ProcessSupervisor {
public:
    /// `get_lease_remaining` returns how long commands may still run if the event loop blocks, or nothing if the store
    /// has no lease. With a lease, a watchdog process enforces that limit on up to `max_commands` active commands.
    ProcessSupervisor(size_t max_commands, const Timings& timings, const os::SignalReader& signals,
                      std::function<std::optional<Duration>()> get_lease_remaining);
    ProcessSupervisor(const ProcessSupervisor&) = delete;
    ProcessSupervisor& operator=(const ProcessSupervisor&) = delete;
    ~ProcessSupervisor();

    /// Starts a child and returns its pid, which is also its session id. Throws if the program cannot be started.
    pid_t start_child(ChildSpec spec);
    /// Calls `action` on the child `pid` with `mutex_` held. Does nothing if the child is finished.
    void with_child(pid_t pid, const std::function<void(ChildProcess&)>& action);
    /// Returns true if the child `pid` has not exited and its termination has not begun.
    bool is_child_running(pid_t pid);
    /// Sends SIGTERM to the helper `helper_pid`, and discards its callbacks.
    void terminate_helper(pid_t helper_pid);
    /// Terminates every child except the helpers. The results have `is_stopped` set, and cost no attempt.
    void stop_commands();
    bool has_commands();

    /// The SIGTERM, SIGINT and SIGHUP signals received so far. The second and later ones terminate the commands.
    struct StopRequests {
        size_t count = 0;
        int last_signal = 0;
    };
    StopRequests get_stop_requests();

    /// Waits up to `timeout` for a child's output or exit, a signal, `readable_fd` or one of `writable_fds`, and then
    /// invokes the pending callbacks. Returns true if `readable_fd` is readable.
    bool wait_for_events(int readable_fd, const std::vector<int>& writable_fds, Duration timeout);

private:
    using Lock = std::unique_lock<std::mutex>;

    void handle_signals(const Lock& lock);
    void reap_children(const Lock& lock);
    void request_stop_of_commands(const Lock& lock);
    void suspend_with_commands(const Lock& lock);
    ChildProcess::Instant reap_if_timer_due(const Lock& lock);
    void process_timers(const Lock& lock);

    void invoke_callbacks(Lock& lock);

    void run_standby_thread();
    void supervise_in_standby(const Lock& lock);

    Duration grace_period_;
    const os::SignalReader& signals_;
    std::function<std::optional<Duration>()> get_lease_remaining_;
    std::optional<os::Watchdog> watchdog_;
    os::File null_device_;
    int64_t next_run_id_;

    /// Guards the members below. A method that requires it takes the `Lock` as a parameter.
    std::mutex mutex_;
    std::list<ChildProcess> children_;
    StopRequests stop_requests_;
    /// True if `stop_requests_` has changed since the last `get_stop_requests`. `wait_for_events` then returns at once.
    bool has_new_stop_request_ = false;
    std::string read_buffer_;
    /// The earliest time at which a child needs `process_timers`.
    ChildProcess::Instant next_timer_at_ = ChildProcess::Instant::max();
    /// When the event loop last finished waiting. Empty while it waits.
    std::optional<ChildProcess::Instant> last_wait_ended_at_;
    /// True while the standby thread waits for `standby_wakeup_` without a timeout.
    bool is_standby_parked_ = false;
    bool is_shutting_down_ = false;
    std::condition_variable standby_wakeup_;
    std::thread standby_thread_;
};

}  // namespace ctq::worker
