#include "queue/blocked_jobs.hpp"

#include <algorithm>
#include <utility>

#include "coordination/lock_holder.hpp"

namespace ctq {

void BlockedJobs::set_barrier(GroupId group_id, std::optional<Barrier> barrier, Time now, Duration min_delay) {
    constexpr Duration unknown_barrier_delay = 10ms;
    Group& group = groups_[group_id];
    group.recheck_at =
        now + std::max(min_delay, barrier ? get_barrier_retry_delay(*barrier, now) : unknown_barrier_delay);
    group.barrier = std::move(barrier);
}

const Barrier* BlockedJobs::find_barrier(GroupId group_id) const {
    const auto match = groups_.find(group_id);
    if (match == groups_.end()) return nullptr;
    const std::optional<Barrier>& barrier = match->second.barrier;
    return barrier ? &*barrier : nullptr;
}

void BlockedJobs::recheck_barriers(Time now, const std::function<std::optional<Barrier>(GroupId)>& read_barrier,
                                   const std::function<void(uint64_t)>& unblock_job) {
    for (auto iterator = groups_.begin(); iterator != groups_.end();) {
        const auto& [group_id, group] = *iterator;
        if (now < group.recheck_at) {
            ++iterator;
        } else if (auto barrier = read_barrier(group_id)) {
            set_barrier(group_id, std::move(barrier), now);
            ++iterator;
        } else {
            for (const uint64_t job_id : group.job_ids) unblock_job(job_id);
            iterator = groups_.erase(iterator);
        }
    }
}

void BlockedJobs::clear_jobs() {
    for (auto& [group_id, group] : groups_) group.job_ids.clear();
}

bool BlockedJobs::empty() const {
    return std::ranges::all_of(groups_, [](const auto& id_and_group) { return id_and_group.second.job_ids.empty(); });
}

Time BlockedJobs::get_next_recheck_time() const {
    Time next_recheck_at = infinite_future;
    for (const auto& [group_id, group] : groups_) {
        if (!group.job_ids.empty()) next_recheck_at = std::min(next_recheck_at, group.recheck_at);
    }
    return next_recheck_at;
}

Blocker BlockedJobs::make_blocker(Time now) const {
    Blocker blocker;
    for (const auto& [group_id, group] : groups_) {
        if (group.job_ids.empty()) continue;
        blocker.is_transient |= !group.barrier || is_release_imminent(*group.barrier, now);
        if (blocker.reason.empty())
            blocker.reason =
                group.barrier ? make_barrier_held_error(*group.barrier, now).what() : "a barrier is being released";
    }
    return blocker;
}

}  // namespace ctq
