#pragma once

#include <map>
#include <optional>
#include <set>

#include "coordination/circuit_breaker.hpp"
#include "coordination/rate_limiter.hpp"
#include "os/system.hpp"
#include "worker/active_run.hpp"
#include "worker/concurrency_limiter.hpp"
#include "worker/result_processor.hpp"

namespace ctq::worker {

/// Claimed jobs that have not started. They must be passed to `Scheduler::start_work` or `Scheduler::requeue_work`.
struct Work {
    QueueSet::Queue* queue = nullptr;
    Claim claim;
};

/// Decides which jobs run, and stores their results. The event loop drives it, and it never calls the loop:
///
///     find_work -> start_work -> (the runner appends to the completion queue) -> finish_run
///
/// An error in one queue becomes that queue's blocker. Only an error that affects the whole store is thrown.
class Scheduler {
public:
    struct Dependencies {
        QueueSet& queues;
        SlotSemaphore& slots;
        SharedState& shared_state;
        CompletionQueue& completions;
        Clock& clock;
        EventHandler on_event;
        WarningHandler warn;
        /// Returns false if the worker's lease has expired, so that other workers may have claimed its jobs.
        std::function<bool()> is_lease_valid;
    };

    /// `seed` initializes the jitter of back-offs.
    Scheduler(Dependencies dependencies, ConcurrencyLimiter concurrency_limiter, uint32_t seed);

    /// Sets the configuration for runs that start from now on. Call it before the first `find_work`.
    void set_generation(std::shared_ptr<const ConfigGeneration> generation) {
        generation_ = std::move(generation);
        rate_limiter_.clear_cache();
    }
    /// While the file is invalid, jobs with an unknown task are not claimed: the file may be about to define the task.
    void set_config_valid(bool is_valid) { is_config_valid_ = is_valid; }
    void stop_starting_runs() { is_stopped_ = true; }

    /// Claims the next jobs that can start, if there are any and a slot is free.
    std::optional<Work> find_work();
    /// Returns whether the current configuration defines the task of `work`.
    bool is_task_known(const Work& work) const;
    /// Starts one run for as many jobs of `work` as the limits allow, and requeues the others. Jobs that can never
    /// start, such as those with an unknown task, go to the failed list.
    void start_work(Work work);
    /// Releases the claim on the jobs of `work` without changing their state.
    void requeue_work(const Work& work);
    /// Stores the results in `completion`, and frees the slot if that ends the run. Returns the jobs that can continue
    /// with their next task at once.
    std::optional<Work> finish_run(Completion completion);
    /// Stores the start of each run whose runner has set `Run::is_started` asynchronously.
    void record_started_runs();
    /// Writes the buffered outcomes for each run that has set `Run::send_next_request`, and then calls that. The
    /// completion queue must be empty.
    void send_next_requests();

    /// Terminates the commands of the runs that `request` names.
    void kill_jobs(const KillRequest& request);
    /// Notifies the runners and limiters of the ready jobs that `find_work` has rejected since the last call, and
    /// returns the resulting blockers. Call it before every wait, and before polling the runners.
    WaitStatus poll_timers(Time now);

    size_t running_count() const { return active_runs_.size(); }
    void for_each_run(const std::function<void(const Run&)>& visit) const;
    /// Returns whether a job that becomes ready could start.
    bool has_free_slot() const;

private:
    using Queue = QueueSet::Queue;

    /// Returns how many jobs with `key` could start together now, or 0 if a limit blocks them.
    size_t get_claim_limit(const Queue& queue, const BatchKey& key) const;
    /// Claims jobs with fewer than `attempt_limit` attempts from the first queue that has any.
    std::optional<Work> claim_work(uint32_t attempt_limit);
    /// Closes idle queues until there are enough file descriptors for a run from `queue`. Returns false if that fails.
    bool ensure_descriptors(const Queue& queue);
    void start_claimed_jobs(Queue& queue, Claim claim);
    /// Acquires the slots, host and permit for `run`. Returns how many of its jobs, from the front, may start.
    size_t acquire_resources(Run& run, const BatchKey& key);
    /// `saved_at` is set if the claim has already stored this attempt, with that start time.
    void start_run(Queue& queue, Run run, const BatchKey& key, std::optional<Time> saved_at);
    static void record_start(ActiveRun& active);
    /// Returns false if the worker is stopping, or `queue` is paused, outside its window or has an error.
    bool can_start_jobs(const Queue& queue) const;
    void store_partial_results(ActiveRun& active, Completion& completion);
    std::optional<Work> store_results(ActiveRun& active, Completion& completion);
    /// Removes from `updates.advanced`, and returns, the jobs that can start their next task in the slot and under the
    /// barrier that they hold. The other advanced jobs move to `updates.requeued`.
    std::vector<Job> take_continuing_jobs(Queue& queue, JobUpdates& updates) const;

    QueueSet& queues_;
    SlotSemaphore& slots_;
    CompletionQueue& completions_;
    Clock& clock_;
    std::function<bool()> is_lease_valid_;
    ConcurrencyLimiter concurrency_limiter_;
    RateLimiter rate_limiter_;
    CircuitBreaker circuit_breaker_;
    ResultProcessor result_processor_;

    std::shared_ptr<const ConfigGeneration> generation_;
    /// By `Run::id`. Runners keep references to the elements.
    std::map<uint64_t, ActiveRun> active_runs_;
    /// Starts at a random value, so that workers need no coordination to keep their ids apart.
    uint64_t last_run_id_ = os::generate_random_number() >> 1;
    /// Slot numbers that have been used and are free again.
    std::set<size_t> free_slot_numbers_;
    /// The number of earlier attempts of the jobs that started last, or 1 during a series of errors.
    uint32_t last_attempt_count_ = 0;
    /// The keys of ready jobs that a limit has blocked since the last `poll_timers`.
    std::set<BatchKey> rejected_keys_;
    /// True if the last `find_work` ran out of file descriptors.
    bool lacks_descriptors_ = false;
    bool is_config_valid_ = true;
    bool is_stopped_ = false;
};

}  // namespace ctq::worker
