#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "ctq/blocker.hpp"
#include "ctq/clock.hpp"
#include "ctq/shared_state.hpp"

namespace ctq {

/// Enforces a task's `rate` across all workers of a store. The time of the latest start for each key is in the shared
/// state, and a worker acquires a permit by a compare-and-swap of that value.
class RateLimiter {
public:
    RateLimiter(SharedState& shared_state, Clock& clock) : shared_state_(shared_state), clock_(clock) {}

    /// Returns false if `try_acquire` is certain to fail for `key`. It does not read the shared state.
    bool may_have_permit(const std::string& key) const;
    /// Acquires the permit for one start. Returns false if the latest start for `key` was less than `interval` ago, or
    /// if another worker acquired the permit concurrently.
    bool try_acquire(const std::string& key, std::chrono::microseconds interval);

    /// Discards the cached permit times. Call it when an interval may have changed.
    void clear_cache() { next_permit_times_.clear(); }

    /// Reports that jobs limited by `key` are ready but were not claimed.
    void on_jobs_waiting(const std::string& key);
    /// Returns the deadline of the earliest permit for the keys reported since the last call.
    WaitStatus poll_timers(Time now);

private:
    SharedState& shared_state_;
    Clock& clock_;
    /// For each key, a lower bound on the time of its next permit.
    std::map<std::string, PreciseTime> next_permit_times_;
    std::optional<PreciseTime> awaited_permit_at_;
};

}  // namespace ctq
