#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ctq/blocker.hpp"
#include "ctq/holder.hpp"
#include "ctq/job.hpp"

namespace ctq {

/// Returns the maximum number of jobs with the given batch key that could start now as one batch; 0 if none can.
using FreeSlotCounter = std::function<size_t(const BatchKey&)>;

/// Jobs with one batch key and distinct objects.
struct Claim {
    std::vector<Job> jobs;
    /// Holds the barrier on the jobs' objects.
    std::shared_ptr<BarrierGuard> barrier_guard;
    /// The store has recorded one attempt of all the jobs that began at this time. `Job::state` does not include it.
    Time claimed_at;
};

/// The events of an attempt, encoded for the history and for the failed list.
struct EncodedEvents {
    std::string history;
    std::string failed;
};

/// One worker's cursor on one queue. It returns unique entries in queue order, at most one at a time for each object.
///
/// It opens the queue on a claim and closes it when idle. No method blocks on another process: a step that conflicts
/// with one is retried later, at the deadline that `poll_timers` returns. Not thread-safe.
class QueueConsumer {
public:
    virtual ~QueueConsumer() = default;

    /// Makes the next `claim_jobs` or `is_paused` read the queue again.
    virtual void mark_changed() = 0;
    /// Makes the entries that are currently in a retry back-off due. Call it before the first claim.
    virtual void skip_backoffs() = 0;
    /// Applies `rules` to all unclaimed entries. Call it before the first claim, and when the configuration changes.
    virtual void set_filter_rules(const FilterRules& rules) = 0;
    virtual bool is_paused() = 0;
    /// True if `close` would free file descriptors.
    virtual bool has_open_files() const = 0;

    /// Claims the earliest jobs that are due, have a free slot and whose objects are not barred. The result may be
    /// empty. Throws if the outcome of an earlier job cannot be recorded.
    virtual Claim claim_jobs(const FreeSlotCounter& count_free_slots) = 0;
    /// Records `Job::state` of `jobs`, which stay claimed. Throws if the outcome of an earlier job cannot be recorded.
    virtual void save_progress(std::span<const Job> jobs) = 0;
    /// Records that the command of `jobs` has started. Entries that arrive later are not their duplicates.
    virtual void mark_started(std::span<const Job> jobs) = 0;
    /// True if any of the claimed `jobs` has been cancelled, and so must be requeued instead of starting its next task.
    virtual bool has_cancelled_job(std::span<const Job> /*jobs*/) { return false; }
    /// Records `events` and ends claims: `acknowledged` jobs leave the queue, and `requeued` jobs stay in it with
    /// their `Job::state`, unless they have been cancelled. The duplicates of an acknowledged job leave with it if it
    /// has started, has an `event_end_offset` and was not cancelled. Otherwise the oldest becomes the original.
    virtual void complete_jobs(std::span<const Job> acknowledged, std::span<const Job> requeued,
                               const EncodedEvents& events) = 0;

    /// Writes the buffered outcomes now. Returns false if another process holds a lock that this needs.
    virtual bool flush() = 0;
    /// Flushes, syncs or closes the queue if that is due. Call it before every wait. The result has at most one blocker
    /// of each of the kinds `queue_paused`, `queue_reserved` and `contention`.
    virtual WaitStatus poll_timers() = 0;
    /// Releases the queue; no job may be claimed. Returns false if another process holds a lock that this needs.
    virtual bool close() = 0;
};

}  // namespace ctq
