#include "coordination/rate_limiter.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cassert>
#include <utility>

#include "util/text.hpp"

namespace ctq {
namespace {

/// A value in `KeySpace::rate`. Format 2 stored only the time.
struct LastStart {
    PreciseTime started_at;
    std::chrono::microseconds interval{};
};

LastStart parse_last_start(std::string_view text) {
    const PreciseTime::duration time_since_epoch(parse_number<int64_t>(consume_token(text, ' ')).value_or(0));
    return {PreciseTime(time_since_epoch), std::chrono::microseconds(parse_number<int64_t>(text).value_or(0))};
}

std::string format_last_start(const LastStart& last_start) {
    return fmt::format("{} {}", last_start.started_at.time_since_epoch().count(), last_start.interval.count());
}

/// Removes the values that have limited nothing for a day, such as those of renamed tasks.
void remove_expired_starts(SharedState& shared_state, PreciseTime now) {
    for (const auto& [key, value] : shared_state.read_all_values(KeySpace::rate)) {
        const LastStart last_start = parse_last_start(value);
        if (last_start.started_at + last_start.interval + 24h < now)
            shared_state.compare_and_swap(KeySpace::rate, key, value, "");
    }
}

}  // namespace

bool RateLimiter::may_have_permit(const std::string& key) const {
    const auto iterator = next_permit_times_.find(key);
    return iterator == next_permit_times_.end() || clock_.get_precise_time() >= iterator->second;
}

bool RateLimiter::try_acquire(const std::string& key, std::chrono::microseconds interval) {
    assert(interval > 0us);
    const std::string stored_value = shared_state_.read_value(KeySpace::rate, key);
    const PreciseTime now = clock_.get_precise_time();
    // Only a new key adds a value, so this bounds their number.
    if (stored_value.empty()) remove_expired_starts(shared_state_, now);
    PreciseTime last_start_at = parse_last_start(stored_value).started_at;
    // A start time in the future was stored before the clock was set back, and is ignored.
    if (last_start_at > now + 1s) last_start_at = {};
    PreciseTime& next_permit_at = next_permit_times_[key];
    next_permit_at = last_start_at + interval;
    if (now < next_permit_at) return false;

    // The worker's timers have a resolution of 1 ms. For a short `interval`, backdating the start by up to 2 ms keeps
    // that delay from lowering the rate.
    const PreciseTime start_at = interval < 20ms ? std::max(next_permit_at, now - 2ms) : now;
    const bool is_acquired =
        shared_state_.compare_and_swap(KeySpace::rate, key, stored_value, format_last_start({start_at, interval}));
    next_permit_at = is_acquired ? start_at + interval : now + 2ms;
    return is_acquired;
}

void RateLimiter::on_jobs_waiting(const std::string& key) {
    const auto iterator = next_permit_times_.find(key);
    if (iterator == next_permit_times_.end()) return;
    const PreciseTime permit_at = iterator->second;
    // The margin of 5 ms covers a permit that became available after the jobs were rejected.
    if (permit_at + 5ms > clock_.get_precise_time())
        awaited_permit_at_ = std::min(awaited_permit_at_.value_or(permit_at), permit_at);
}

WaitStatus RateLimiter::poll_timers(Time now) {
    const std::optional<PreciseTime> permit_at = std::exchange(awaited_permit_at_, std::nullopt);
    if (!permit_at) return {};
    const Duration delay = std::max(std::chrono::ceil<Duration>(*permit_at - clock_.get_precise_time()), 0ms);
    return {.next_poll_at = now + delay, .blockers = {{.kind = Blocker::Kind::rate_limit, .is_transient = true}}};
}

}  // namespace ctq
