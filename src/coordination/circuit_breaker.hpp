#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "coordination/circuit_breaker_state.hpp"
#include "coordination/slot_semaphore.hpp"
#include "ctq/blocker.hpp"
#include "ctq/clock.hpp"
#include "ctq/job.hpp"

namespace ctq {

/// One worker's view of the circuit breakers of the tasks that have `pause_after_errors`. A breaker opens after that
/// many consecutive errors, which pauses the task for all workers of the store. While it is open, one job at a time
/// runs as a probe, and the first success closes it.
///
/// A worker also counts its own consecutive errors, which other workers' successes do not reset. At the same threshold
/// it pauses the task for itself alone, with the same probes.
class CircuitBreaker {
public:
    struct Policy {
        /// The number of consecutive errors that opens the breaker.
        uint64_t error_threshold = 0;
        /// The delay before the first probe.
        Duration backoff{};
    };
    struct Admission {
        /// The number of jobs, from the front, that may start.
        size_t job_count = 0;
        /// Set for a probe. It excludes other probes of the task, and must be held until `record_outcome` returns.
        std::shared_ptr<BarrierGuard> probe_slot;
    };

    CircuitBreaker(SharedState& shared_state, SlotSemaphore& slots, Clock& clock, WarningHandler warn)
        : state_store_(shared_state), slots_(slots), clock_(clock), warn_(std::move(warn)) {}

    /// Returns how many jobs with `key` to claim from `queue`, according to the cached state: `batch_size` if the
    /// breaker is closed. For a probe it returns enough to include a job that has not failed yet.
    size_t get_claim_limit(const std::string& queue, const BatchKey& key, size_t batch_size) const;
    /// Reloads the state and decides which of the claimed `jobs` may start. A probe is swapped to the front of `jobs`,
    /// and `describe_run` provides the holder's description for its slot.
    Admission admit_jobs(const std::string& queue, const BatchKey& key, std::span<Job> jobs,
                         const std::function<std::string()>& describe_run);
    /// Updates the stored state with an `outcome` of `task`. `entry` is the first entry of the run.
    void record_outcome(const std::string& queue, const std::string& task, const Policy& policy, const Entry& entry,
                        Outcome outcome, bool is_probe);

    /// Returns true if this worker's latest outcome of `task` was an error.
    bool has_own_errors(const std::string& task) const;

    /// Reports that jobs of `task` are ready but were not claimed. Returns true if they must wait for the next probe.
    bool on_jobs_waiting(const std::string& task);
    /// For an idle worker: makes failed entries eligible as probes again where no other entry is left. Returns true if
    /// that may have made a job claimable.
    bool restart_probe_cycles();
    /// Reloads the state of open breakers when that is due, and returns the paused tasks that affect this worker.
    WaitStatus poll_timers(Time now);

private:
    struct CachedState {
        CircuitBreakerState state;
        Time loaded_at;
        /// The errors of this worker alone. It is not stored.
        CircuitBreakerState own_state;
        /// The store's resume token when `own_state` became paused.
        std::string resume_token;
        /// Entries that failed while others succeeded. Their errors are no evidence of an outage.
        std::set<uint64_t> suspect_hashes;
        /// How many more probes may start without a delay. A worker that finds a probe due at its start makes a burst
        /// of them, because under cron the next chance is the next run.
        uint32_t burst_probe_count = 0;
        /// Set once a probe of the burst has failed: the back-off that applies when the burst ends.
        std::optional<Duration> burst_backoff;
        std::weak_ptr<BarrierGuard> probe_slot;
        /// The pairs of queue and batch key in which every ready job has failed in this probe cycle.
        std::set<std::pair<std::string, BatchKey>> exhausted_keys;
        /// True if this worker opened the breaker or has ready jobs of the task.
        bool affects_this_worker = false;

        /// Returns the state that decides what this worker may start.
        const CircuitBreakerState& get_effective_state() const { return state.is_paused() ? state : own_state; }
    };

    /// Returns true if `outcome` is an error of a suspect entry. A success of one shows that the suspects failed in an
    /// outage, and clears them.
    bool is_expected_error(const std::string& task, const Entry& entry, Outcome outcome);
    /// Applies an outcome to the stored state. Returns true if that has paused the task.
    bool update_shared_state(const std::string& task, const Policy& policy, const Entry& entry, Outcome outcome,
                             bool is_probe);
    /// Ends a burst of probes that has run out of entries, and schedules the next probe.
    void end_probe_burst(const std::string& task);

    bool restart_probe_cycle(const std::string& task);
    /// `state` is unset after an update that lost to other processes; the cached state then stays.
    void update_cache(const std::string& task, const std::optional<CircuitBreakerState>& state);

    CircuitBreakerStore state_store_;
    SlotSemaphore& slots_;
    Clock& clock_;
    WarningHandler warn_;
    std::map<std::string, CachedState> cache_by_task_;
};

}  // namespace ctq
