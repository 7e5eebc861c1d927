#pragma once

#include <cstdint>
#include <expected>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "ctq/blocker.hpp"
#include "ctq/consumer.hpp"
#include "queue/blocked_jobs.hpp"

namespace ctq {

/// Another process prevented a step of a backend. The consumer retries the step after half of the time for which it
/// has been failing, clamped to the range from `min_delay` to `max_delay`.
struct StepConflict {
    Blocker blocker;
    Duration min_delay{};
    Duration max_delay{};

    /// Returns a transient conflict that is retried after exactly `delay`.
    static StepConflict with_fixed_delay(std::string_view reason, Duration delay) {
        return {{.reason = std::string(reason), .is_transient = true}, delay, delay};
    }
    /// Returns a conflict on a lock, which is retried with exponential back-off.
    static StepConflict with_backoff(std::string reason, bool is_transient, Duration max_delay) {
        return {{.reason = std::move(reason), .is_transient = is_transient}, 1ms, max_delay};
    }
    /// Returns the conflict for an `error` that names the other reader which has reserved the queue.
    static StepConflict from_reservation(const Error& error) {
        return {{.kind = Blocker::Kind::queue_reserved, .error = error}, 1s, 1s};
    }
};

template <class Value = void>
using StepResult = std::expected<Value, StepConflict>;

struct RefreshResult {
    /// The end of the queue's pause. Set only if the queue is paused now.
    std::optional<Time> paused_until;
    /// When to refresh again without a notification, e.g. because a delayed entry becomes due.
    Time next_refresh_at = infinite_future;
};

/// The facts from which the consumer derives its state and its timers. Valid until the next call on the backend.
struct BackendStatus {
    /// True while the backend holds its reader lock or session on the queue.
    bool is_open = false;
    bool has_open_files = false;
    /// True if `refresh_queue` must be called before the next claim. `refresh_queue` clears it.
    bool needs_refresh = false;

    /// Jobs that are claimed, as far as the backend has yet to release them.
    uint64_t claimed_count = 0;
    /// True if the queue should stay open for unclaimed jobs that wait only for a slot or a barrier.
    bool has_waiting_jobs = false;
    /// When the queue was opened, or entries were last loaded from it.
    Time loaded_at;
    /// How long the queue stays open after `loaded_at` and after the last completed job.
    Duration idle_timeout{};

    /// When the buffered records must be flushed.
    Time flush_at = infinite_future;
    /// The time of the oldest write that is not yet durable.
    std::optional<Time> unsynced_since;
    /// When `run_maintenance` must be called at the latest.
    Time maintenance_at = infinite_future;

    /// When `claim_jobs` may next find a job, if the queue does not change and no barrier is released.
    Time next_claim_at = infinite_future;
    /// The transient cause, if any, for which the last `claim_jobs` found nothing.
    std::string_view wait_reason;
    /// May be null.
    const BlockedJobs* blocked_jobs = nullptr;
    uint64_t remaining_count = 0;
};

/// One store's protocol for claiming jobs from one queue and recording their outcomes.
///
/// The consumer in `consumer.hpp` decides when each step runs. A step never waits for another process: it returns a
/// `StepConflict`, and the consumer retries it. Methods without a comment are specified in `QueueConsumer`.
class ConsumerBackend {
public:
    virtual ~ConsumerBackend() = default;

    /// Reads the store's clock.
    virtual Time now() const = 0;
    /// Makes no system call and sends no statement.
    virtual BackendStatus get_status() const = 0;

    virtual void skip_backoffs() = 0;
    virtual void set_filter_rules(const FilterRules& rules) = 0;

    /// Reads the queue's pause and whatever has changed in the queue since the last call.
    virtual StepResult<RefreshResult> refresh_queue(Time now) = 0;
    /// Called at the start of every claim, before any `refresh_queue`, also while the queue is paused.
    virtual void prepare_claim(const FreeSlotCounter& /*count_free_slots*/) {}
    /// Not called while the queue is paused.
    virtual StepResult<Claim> claim_jobs(const FreeSlotCounter& count_free_slots, Time now) = 0;

    /// Reads the cancellations that other processes have recorded since the last claim.
    virtual void read_cancellations() {}
    /// True if the claimed `job` was cancelled, as of the last claim or `read_cancellations`.
    virtual bool is_cancelled(const Job& /*job*/) const { return false; }

    // These three may buffer their records, and then set `BackendStatus::flush_at`.

    virtual void save_progress(std::span<const Job> jobs) = 0;
    virtual void mark_started(std::span<const Job> jobs) = 0;
    virtual void complete_jobs(std::span<const Job> acknowledged, std::span<const Job> requeued,
                               const EncodedEvents& events) = 0;

    // These three are called only while the queue is open.

    /// Writes the buffered records.
    virtual StepResult<> flush() = 0;
    /// Makes all written records durable. It may flush as well.
    virtual StepResult<> sync() = 0;
    /// Runs the store's own periodic work, such as renewing a lease. Called on every poll.
    virtual void run_maintenance(Time /*now*/) {}

    /// Flushes, syncs and releases the reader lock or session. Succeeds if the queue is not open.
    virtual StepResult<> close() = 0;
};

}  // namespace ctq
