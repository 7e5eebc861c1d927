#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ctq/entry.hpp"
#include "ctq/shared_state.hpp"
#include "ctq/time.hpp"

namespace ctq {

/// The state of one task's circuit breaker (the setting `pause_after_errors`), shared by all workers of a store. While
/// the task is paused, one entry is run as a probe at `probe_at`.
struct CircuitBreakerState {
    /// The number of consecutive outcomes `error` and `later`. A state in which this is 0 is not stored.
    uint64_t consecutive_errors = 0;
    /// Set while the task is paused.
    std::optional<Time> paused_at;
    /// The number of probes that have failed since `paused_at`.
    uint32_t probe_count = 0;
    /// Meaningful only while the task is paused.
    Time probe_at;
    /// The hashes of the last 1,000 entry lines that ended in an error, oldest first. A probe skips these entries.
    std::vector<uint64_t> failed_entry_hashes;

    bool is_paused() const { return paused_at.has_value(); }
    bool has_failed(const Entry& entry) const;
    void record_failed_entry(const Entry& entry);
    /// Sets `probe_at` to `now` plus `backoff` (1 s if that is 0), doubled `probe_count` times. The doubling stops at
    /// one hour.
    void schedule_probe(Time now, Duration backoff);
    /// Returns "task 'vscan' has been paused for 2 hours, after 10 errors in a row; ...". Requires `is_paused()`.
    std::string describe_pause(std::string_view task, Time now) const;
};

/// Reads and writes the circuit breaker states in `KeySpace::errors`. It holds no state of its own.
class CircuitBreakerStore {
public:
    explicit CircuitBreakerStore(SharedState& shared_state) : shared_state_(shared_state) {}

    CircuitBreakerState read_state(const std::string& task) const;
    /// Applies `update` with compare-and-swap, calling it again after each conflict. Returns the new state, or nothing
    /// after 10 conflicts.
    std::optional<CircuitBreakerState> update_state(const std::string& task,
                                                    const std::function<void(CircuitBreakerState&)>& update);
    /// Resumes `task` and clears its error count. Returns false if concurrent updates prevented that.
    bool reset_state(const std::string& task);
    /// Returns the states of the paused tasks, by task name.
    std::map<std::string, CircuitBreakerState, std::less<>> list_paused_tasks() const;

    /// Returns the hashes of the entries that failed during the last pause of `task` that a successful probe ended.
    std::set<uint64_t> read_suspect_entries(const std::string& task) const;
    /// A concurrent update wins.
    void write_suspect_entries(const std::string& task, const std::vector<uint64_t>& entry_hashes);

    /// Returns a value that changes with each `record_resume`.
    std::string read_resume_token() const;
    /// Ends the back-offs of single workers. A concurrent update has the same effect.
    void record_resume();

private:
    SharedState& shared_state_;
};

}  // namespace ctq
