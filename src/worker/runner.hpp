#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordination/worker_registry.hpp"
#include "ctq/blocker.hpp"
#include "ctq/consumer.hpp"
#include "worker/completion_queue.hpp"
#include "worker/tasks.hpp"

namespace ctq::worker {

/// One command for a job or a batch, or one group of requests to a persistent process. All jobs have the same task.
struct Run {
    // Set by the scheduler.

    /// Unique among all workers, and increasing in start order within one.
    uint64_t id = 0;
    std::string queue;
    const Task* task = nullptr;
    std::vector<Job> jobs;
    /// The barrier on the objects of `jobs`.
    std::shared_ptr<BarrierGuard> barrier_guard;
    /// One slot in each pool that limits the command. A runner may add the slot of a server.
    std::vector<std::shared_ptr<BarrierGuard>> slot_guards;
    /// The number of the worker's slot, from 1.
    size_t slot_number = 1;
    /// True if the run tests whether a task with an open circuit breaker works again.
    bool is_probe = false;
    CompletionQueue* completion_queue = nullptr;

    // Set by the runner.

    /// Empty for a local command.
    std::string server;
    /// True once the task has really started on all of `jobs`.
    bool is_started = false;
    /// True once `complete` has been called.
    bool is_completed = false;
    /// Terminates the command. Its results then have no outcome.
    std::function<void()> stop_command;
    /// If set, the scheduler calls it once, after it has written the results so far, unless no more work may start.
    std::function<void()> send_next_request;
    int64_t pid = 0;
    /// For a local command: the clock ticks since boot just after it started, to detect reuse of `pid`.
    int64_t start_ticks = 0;
    /// Outlives the run while the control channel publishes it.
    std::shared_ptr<OutputTail> output_tail = std::make_shared<OutputTail>();

    /// Appends `results`, one for each job or one for all, to `completion_queue`. Call it exactly once. The run stays
    /// valid until the event loop drains that queue, which never happens inside a runner's method or callback.
    void complete(std::vector<JobResult> results);
    /// Appends the `results` of some jobs, which the scheduler then removes from `jobs`. At least one job must remain.
    void complete_part(Completion::Scope scope, std::vector<JobResult> results, bool should_release_objects) const;

    RunParameters get_values() const { return {queue, slot_number}; }
    /// Returns text such as "vscan 10673/4 and 9 more of queue scans".
    std::string format_description() const;
};

/// Starts the commands of one `Task::RunnerKind`. No method waits for a command.
class Runner {
public:
    virtual ~Runner() = default;

    /// Returns whether jobs with `key` could start now.
    virtual bool has_capacity(const Task& /*task*/, const BatchKey& /*key*/) const { return true; }
    /// Returns how many jobs of the persistent `task` one run should have now.
    virtual size_t get_group_size(const Task& /*task*/, const BatchKey& /*key*/) const { return 1; }
    /// Reports that jobs with `key` are ready but were not claimed. The next `poll_timers` acts on it.
    virtual void on_jobs_waiting(const Task& /*task*/, const BatchKey& /*key*/) {}
    /// Chooses the host for `run`. Returns how many of its jobs fit in one command, or 0 if there is no capacity.
    virtual size_t assign_run(Run& run) = 0;
    /// Starts `run`, and later calls `run.complete`, possibly before returning. If this throws, nothing was started
    /// and `run.complete` is never called.
    virtual void start_run(Run& run) = 0;
    /// Closes the idle persistent processes that have unconfirmed answers, so that a surplus answer is detected while
    /// the worker can still run the entries again. Returns true until those processes have exited.
    virtual bool confirm_answers() { return false; }
    /// Reports that no more runs will start, so that idle persistent processes can be terminated.
    virtual void begin_shutdown() {}
    /// Returns whether the runner still has processes. It must not be destroyed until they have exited.
    virtual bool has_processes() const { return false; }
    /// Runs the timers that are due. Called before every wait, after `on_jobs_waiting`. Deadlines in the result are
    /// relative to `now`, which is on the store's clock.
    virtual WaitStatus poll_timers(Time /*now*/) { return {}; }
};

/// Adds a `slots_full` blocker to `status` if other workers hold all slots of a pool that `slots` is waiting for.
void add_slot_blocker(const SlotSemaphore& slots, WaitStatus& status);

}  // namespace ctq::worker
