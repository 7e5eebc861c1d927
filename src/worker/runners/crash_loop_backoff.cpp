#include "worker/runners/crash_loop_backoff.hpp"

#include <algorithm>

namespace ctq::worker {

bool CrashLoopBackoff::can_start(const Task& task) const {
    const auto entry = failures_.find(&task);
    return entry == failures_.end() || os::SteadyClock::now() >= entry->second.retry_at;
}

void CrashLoopBackoff::record_failure(const Task& task, const std::string& reason) {
    constexpr unsigned failure_threshold = 3;
    constexpr unsigned max_doublings = 5;
    Failures& failures = failures_[&task];
    if (++failures.count < failure_threshold) return;
    if (failures.count == failure_threshold) warn_(reason);
    const Duration delay = 1s * (1 << std::min(failures.count - failure_threshold, max_doublings));
    failures.retry_at = os::SteadyClock::now() + delay;
}

WaitStatus CrashLoopBackoff::get_wait_status(Time store_time) const {
    WaitStatus status;
    for (const auto& [task, failures] : failures_) {
        const auto remaining_delay = std::chrono::ceil<Duration>(failures.retry_at - os::SteadyClock::now());
        if (remaining_delay < 0ms) continue;
        status.schedule_poll(store_time + remaining_delay + 1ms);
        status.blockers.push_back({.kind = Blocker::Kind::runner_unavailable,
                                   .reason = "a persistent command cannot start, so its entries stay in the queue"});
    }
    return status;
}

}  // namespace ctq::worker
