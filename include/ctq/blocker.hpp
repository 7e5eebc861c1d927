#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ctq/error.hpp"
#include "ctq/time.hpp"

namespace ctq {

/// A deadline that has always passed.
inline constexpr Time infinite_past{};

/// One reason why jobs cannot start.
struct Blocker {
    enum class Kind : uint8_t {
        /// `ctq pause` is in effect for the queue.
        queue_paused,
        /// The time of day is outside the queue's `window`.
        outside_window,
        /// Another reader's ticket holds the queue. `error` is set.
        queue_reserved,
        /// An operation on the queue has failed. `error` is set.
        queue_error,
        /// Another process holds something that a job needs: a barrier, a queue lock or a fence.
        contention,
        /// Other workers hold all slots of a pool that a ready job needs.
        slots_full,
        /// A queue or a limit has changed since the last claim, so jobs may be claimable at once.
        claim_outdated,
        /// The process or the machine is out of processes, memory or file descriptors.
        resource_shortage,
        /// A task's rate limit delays the next start.
        rate_limit,
        /// A task's circuit breaker is open.
        task_paused,
        /// A runner is starting a process or connecting to a host.
        runner_starting,
        /// A runner cannot start commands for now.
        runner_unavailable,
        /// A runner will never start a command again, so the worker stops. It throws `error`, if that is set.
        runner_failed,
        /// A ready job names an unknown task while the configuration file is invalid.
        invalid_config,
    };

    Kind kind = Kind::contention;
    /// For messages, e.g. "barrier 'a' is held: ...". Empty if `kind` or `error` says everything.
    std::string reason;
    /// True if the cause is expected to end without an operator, so that a worker without `--watch` waits for it.
    bool is_transient = false;
    std::optional<Error> error;
    /// The name of the blocked queue, which the worker fills in. Empty if the cause is not specific to one queue.
    std::string queue;
};

/// Why nothing more can start, and until when. Every component that the worker polls returns one, and `merge` combines
/// them. Deadlines are on the store's clock.
struct WaitStatus {
    /// When the component must be polled again, even if no slot is free.
    Time next_poll_at = infinite_future;
    /// When a claim may next find a job. `infinite_past` means that the queue has changed and must be read again.
    Time next_claim_at = infinite_future;
    /// Empty if the component is idle or waits only for a deadline.
    std::vector<Blocker> blockers;
    /// The number of jobs that are known to be unfinished, for the progress bar.
    uint64_t remaining_count = 0;

    /// Lowers `next_poll_at` to `deadline`.
    void schedule_poll(Time deadline) { next_poll_at = std::min(next_poll_at, deadline); }
    /// Lowers `next_claim_at` to `deadline`.
    void schedule_claim(Time deadline) { next_claim_at = std::min(next_claim_at, deadline); }
    Time get_earliest_deadline() const { return std::min(next_poll_at, next_claim_at); }

    /// Returns the first blocker of `kind`, or null.
    const Blocker* find_blocker(Blocker::Kind kind) const {
        const auto match = std::ranges::find(blockers, kind, &Blocker::kind);
        return match == blockers.end() ? nullptr : &*match;
    }
    bool has_blocker(Blocker::Kind kind) const { return find_blocker(kind) != nullptr; }
    bool has_transient_blocker() const { return std::ranges::any_of(blockers, &Blocker::is_transient); }

    /// Keeps the earlier of each deadline, appends the blockers of `other` and adds its `remaining_count`.
    void merge(const WaitStatus& other) {
        schedule_poll(other.next_poll_at);
        schedule_claim(other.next_claim_at);
        blockers.append_range(other.blockers);
        remaining_count += other.remaining_count;
    }
};

}  // namespace ctq
