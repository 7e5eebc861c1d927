#pragma once

#include <list>

#include "worker/runners/crash_loop_backoff.hpp"
#include "worker/runners/persistent_process.hpp"

namespace ctq::worker {

/// Owns a runner's persistent processes, local or remote, from start to exit, and closes those that are not needed.
class PersistentPool {
public:
    /// The input of a process is closed once it has been idle for this long.
    static constexpr Duration idle_timeout = 60s;

    /// `echo_output` receives the processes' standard error. Beyond `max_idle_count`, the oldest idle ones are closed.
    PersistentPool(WarningHandler warn, Sink echo_output, size_t max_idle_count);

    CrashLoopBackoff& backoff() { return state_.backoff; }
    const CrashLoopBackoff& backoff() const { return state_.backoff; }

    bool has_processes() const { return !processes_.empty(); }
    /// Returns how many jobs the next run of `task`, under the name `task_name`, should have.
    size_t get_group_size(const Task& task, const std::string& task_name) const;
    /// Returns the oldest process that can accept `run`, or null. It first closes those that need replacement.
    PersistentProcess* find_process(const Run& run);
    /// Starts an idle process for `run`. It keeps its address until `remove_process`. Propagates the exceptions of
    /// `make_transport`, and then adds nothing.
    PersistentProcess& start_process(const Run& run, const PersistentProcess::TransportFactory& make_transport);
    /// Passes `result` to `process`, which has exited, and destroys it with its transport.
    void remove_process(PersistentProcess& process, CommandResult result);

    /// Closes the idle processes that have unconfirmed answers. Returns true until all of those have exited.
    bool confirm_answers();
    /// Makes `poll_timers` close every process as soon as it is idle.
    void begin_shutdown() { is_shutting_down_ = true; }
    /// Splits stalled groups, and closes the idle processes that are no longer needed. The result has the back-off's
    /// status.
    WaitStatus poll_timers(Time store_time);

private:
    PersistentPoolState state_;
    size_t max_idle_count_;
    /// In the order of their start.
    std::list<PersistentProcess> processes_;
    bool is_shutting_down_ = false;
};

}  // namespace ctq::worker
