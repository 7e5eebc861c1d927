#include "coordination/circuit_breaker.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "util/hash.hpp"
#include "util/text.hpp"

namespace ctq {
namespace {

/// The maximum delay before a worker detects that another process has closed a breaker.
constexpr Duration breaker_reload_interval = 400ms;
constexpr uint32_t max_burst_probes = 32;

/// The name of the pool is a lock key that all workers share.
SlotPool make_probe_pool(const std::string& task) {
    return {"probe " + task, 1};
}

bool is_breaker_error(Outcome outcome) {
    return outcome == Outcome::error || outcome == Outcome::later;
}

/// Updates `state` with an `outcome` of `entry`. Returns true if that has paused the task.
bool apply_outcome(CircuitBreakerState& state, const CircuitBreaker::Policy& policy, const Entry& entry,
                   Outcome outcome, bool schedules_next_probe, Time now) {
    // `Outcome::fail` concerns one object. It resets the error count of a closed breaker, but does not show that the
    // task works, so an open breaker stays open.
    if (!is_breaker_error(outcome) && !(outcome == Outcome::fail && state.is_paused())) {
        state = {};
        return false;
    }
    state.consecutive_errors += is_breaker_error(outcome) ? 1 : 0;
    state.record_failed_entry(entry);
    const bool has_opened = !state.is_paused() && state.consecutive_errors >= policy.error_threshold;
    if (has_opened) state.paused_at = now;
    if (!state.is_paused()) return false;
    if (schedules_next_probe) ++state.probe_count;
    if (has_opened || schedules_next_probe) state.schedule_probe(now, policy.backoff);
    return has_opened;
}

/// Makes the failed entries eligible as probes again. The latest stays excluded unless it is the only one, so that
/// consecutive probes differ.
void clear_failed_entries(CircuitBreakerState& state) {
    auto& hashes = state.failed_entry_hashes;
    hashes.erase(hashes.begin(), hashes.end() - (hashes.size() > 1 ? 1 : 0));
}

}  // namespace

size_t CircuitBreaker::get_claim_limit(const std::string& queue, const BatchKey& key, size_t batch_size) const {
    const auto iterator = cache_by_task_.find(key.task);
    if (iterator == cache_by_task_.end()) return batch_size;
    const CircuitBreakerState& state = iterator->second.get_effective_state();
    if (!state.is_paused()) return batch_size;
    const bool can_probe = clock_.now() >= state.probe_at && slots_.may_have_free_slot(make_probe_pool(key.task)) &&
                           !iterator->second.exhausted_keys.contains({queue, key});
    return can_probe ? state.failed_entry_hashes.size() + 1 : 0;
}

void CircuitBreaker::update_cache(const std::string& task, const std::optional<CircuitBreakerState>& state) {
    CachedState& cached = cache_by_task_[task];
    if (state) cached.state = *state;
    cached.loaded_at = clock_.now();
    if (!cached.state.is_paused()) {
        cached.burst_probe_count = 0;
        cached.burst_backoff.reset();
    }
    if (!cached.get_effective_state().is_paused()) {
        cached.exhausted_keys.clear();
        cached.affects_this_worker = false;
    }
}

CircuitBreaker::Admission CircuitBreaker::admit_jobs(const std::string& queue, const BatchKey& key, std::span<Job> jobs,
                                                     const std::function<std::string()>& describe_run) {
    const bool is_first_load = !cache_by_task_.contains(key.task);
    CachedState& cached = cache_by_task_[key.task];
    const bool was_paused = cached.get_effective_state().is_paused();
    const auto previous_probe_at = cached.get_effective_state().probe_at;
    update_cache(key.task, state_store_.read_state(key.task));
    const CircuitBreakerState& state = cached.get_effective_state();
    if (is_first_load) {
        cached.suspect_hashes = state_store_.read_suspect_entries(key.task);
        if (state.is_paused() && clock_.now() >= state.probe_at) cached.burst_probe_count = max_burst_probes;
    }
    // `jobs` were claimed under the limit for the previous state, so they must be claimed again.
    if (state.is_paused() != was_paused || state.probe_at != previous_probe_at) return {};
    if (!state.is_paused()) return {.job_count = jobs.size()};

    const auto probe_job = std::ranges::find_if(jobs, [&](const Job& job) { return !state.has_failed(job.entry()); });
    if (probe_job == jobs.end()) {
        cached.exhausted_keys.insert({queue, key});
        return {};
    }
    auto probe_slot = slots_.try_acquire(make_probe_pool(key.task), describe_run());
    if (!probe_slot) return {};
    std::iter_swap(jobs.begin(), probe_job);
    cached.exhausted_keys.clear();
    cached.probe_slot = probe_slot;
    return {.job_count = 1, .probe_slot = std::move(probe_slot)};
}

bool CircuitBreaker::is_expected_error(const std::string& task, const Entry& entry, Outcome outcome) {
    std::set<uint64_t>& suspect_hashes = cache_by_task_[task].suspect_hashes;
    if (is_breaker_error(outcome)) suspect_hashes = state_store_.read_suspect_entries(task);
    if (!suspect_hashes.contains(hash_bytes(entry.line()))) return false;
    if (outcome == Outcome::success) {
        suspect_hashes.clear();
        state_store_.write_suspect_entries(task, {});
    }
    return is_breaker_error(outcome);
}

bool CircuitBreaker::update_shared_state(const std::string& task, const Policy& policy, const Entry& entry,
                                         Outcome outcome, bool is_probe) {
    CachedState& cached = cache_by_task_[task];
    if (is_probe && cached.burst_probe_count > 0) --cached.burst_probe_count;
    const bool continues_burst = is_probe && cached.burst_probe_count > 0;
    if (is_probe) cached.burst_backoff = continues_burst ? std::optional(policy.backoff) : std::nullopt;
    const Time now = clock_.now();
    bool has_opened = false;
    std::vector<uint64_t> suspect_hashes;
    // This runs again whenever the compare-and-swap fails.
    const auto update = [&](CircuitBreakerState& state) {
        suspect_hashes = state.is_paused() ? state.failed_entry_hashes : std::vector<uint64_t>();
        has_opened = apply_outcome(state, policy, entry, outcome, is_probe && !continues_burst, now);
    };
    update_cache(task, state_store_.update_state(task, update));
    // If the entry that ends the pause had itself failed, the cause was an outage.
    if (is_probe && !cached.state.is_paused() && !suspect_hashes.empty() &&
        !std::ranges::contains(suspect_hashes, hash_bytes(entry.line()))) {
        state_store_.write_suspect_entries(task, suspect_hashes);
        cached.suspect_hashes = {suspect_hashes.begin(), suspect_hashes.end()};
    }
    return has_opened;
}

void CircuitBreaker::record_outcome(const std::string& queue, const std::string& task, const Policy& policy,
                                    const Entry& entry, Outcome outcome, bool is_probe) {
    assert(policy.error_threshold > 0);
    if (outcome == Outcome::killed || (is_expected_error(task, entry, outcome) && !is_probe)) return;
    CachedState& cached = cache_by_task_[task];
    // The errors of a worker that has paused the task for itself must not pause it for the healthy workers.
    const bool is_own_fault = cached.own_state.is_paused() && !cached.state.is_paused() && is_breaker_error(outcome);
    const bool has_paused_itself = apply_outcome(cached.own_state, policy, entry, outcome,
                                                 is_probe && cached.burst_probe_count <= 1, clock_.now());
    if (has_paused_itself) cached.resume_token = state_store_.read_resume_token();
    const bool has_opened = !is_own_fault && update_shared_state(task, policy, entry, outcome, is_probe);
    if (!has_opened && !(has_paused_itself && !cached.state.is_paused())) return;
    cached.affects_this_worker = true;
    warn_(fmt::format("task {} is paused {}after {} in a row; to resume it now: ctq resume {}", quote(task),
                      has_opened ? "" : "in this worker ", format_count(policy.error_threshold, "error", "errors"),
                      quote_for_shell(queue)));
}

bool CircuitBreaker::has_own_errors(const std::string& task) const {
    const auto iterator = cache_by_task_.find(task);
    return iterator != cache_by_task_.end() && iterator->second.own_state.consecutive_errors > 0;
}

bool CircuitBreaker::on_jobs_waiting(const std::string& task) {
    const auto iterator = cache_by_task_.find(task);
    if (iterator == cache_by_task_.end() || !iterator->second.get_effective_state().is_paused()) return false;
    iterator->second.affects_this_worker = true;
    return clock_.now() < iterator->second.get_effective_state().probe_at;
}

void CircuitBreaker::end_probe_burst(const std::string& task) {
    CachedState& cached = cache_by_task_.at(task);
    const Duration backoff = std::exchange(cached.burst_backoff, std::nullopt).value();
    cached.burst_probe_count = 0;
    const Time now = clock_.now();
    const auto schedule_next_probe = [&](CircuitBreakerState& state) {
        if (!state.is_paused()) return;
        ++state.probe_count;
        state.schedule_probe(now, backoff);
    };
    update_cache(task, state_store_.update_state(task, schedule_next_probe));
}

bool CircuitBreaker::restart_probe_cycle(const std::string& task) {
    CachedState& cached = cache_by_task_.at(task);
    if (cached.exhausted_keys.empty() || !cached.probe_slot.expired()) return false;
    if (cached.burst_backoff) end_probe_burst(task);
    if (!cached.state.is_paused()) {
        clear_failed_entries(cached.own_state);
        cached.exhausted_keys.clear();
        return true;
    }
    const auto state = state_store_.update_state(task, clear_failed_entries);
    update_cache(task, state);
    if (state) cached.exhausted_keys.clear();
    return state.has_value();
}

bool CircuitBreaker::restart_probe_cycles() {
    bool has_restarted = false;
    for (const auto& [task, cached] : cache_by_task_) has_restarted |= restart_probe_cycle(task);
    return has_restarted;
}

WaitStatus CircuitBreaker::poll_timers(Time now) {
    WaitStatus status;
    for (auto& [task, cached] : cache_by_task_) {
        if (!cached.get_effective_state().is_paused()) continue;
        // A worker with other tasks may never be idle, so an overdue probe also restarts the cycle.
        if (now > cached.get_effective_state().probe_at + 1s) restart_probe_cycle(task);
        if (now >= cached.loaded_at + breaker_reload_interval) {
            if (cached.own_state.is_paused() && state_store_.read_resume_token() != cached.resume_token)
                cached.own_state = {};
            update_cache(task, state_store_.read_state(task));
        }
        const CircuitBreakerState& state = cached.get_effective_state();
        if (!state.is_paused()) {
            status.schedule_poll(now);
            status.blockers.push_back({.kind = Blocker::Kind::claim_outdated, .is_transient = true});
            continue;
        }
        status.schedule_poll(cached.loaded_at + breaker_reload_interval);
        // The margin of 5 ms covers a probe that became due after the last claim.
        if (state.probe_at + 5ms > now) status.schedule_poll(std::max(state.probe_at, now + 1ms));
        if (!cached.affects_this_worker) continue;
        status.blockers.push_back({.kind = Blocker::Kind::task_paused,
                                   .reason = (cached.state.is_paused() ? "" : "in this worker, ") +
                                             state.describe_pause(task, now) +
                                             "; its entries are kept, and ctq resume ends the pause"});
    }
    return status;
}

}  // namespace ctq
