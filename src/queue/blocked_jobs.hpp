#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "ctq/blocker.hpp"
#include "ctq/store.hpp"

namespace ctq {

/// The jobs whose objects are barred, with the timers for rechecking their barriers. Jobs are grouped by barrier, so
/// the cost of a recheck does not depend on how many jobs the barrier blocks.
class BlockedJobs {
public:
    /// Identifies a group. The store chooses the values.
    using GroupId = uint64_t;

    /// Creates or updates a group, and schedules its recheck for at least `min_delay` after `now`. `barrier` is unset
    /// if the store reported a conflict but no longer lists the barrier.
    void set_barrier(GroupId group_id, std::optional<Barrier> barrier, Time now, Duration min_delay = 0ms);
    /// Returns null if the group does not exist or its barrier is unset.
    const Barrier* find_barrier(GroupId group_id) const;
    /// The group must exist.
    void add_job(GroupId group_id, uint64_t job_id) { groups_.at(group_id).job_ids.push_back(job_id); }

    /// Calls `read_barrier` for each group whose recheck is due. If that returns a barrier, the next recheck is
    /// scheduled. Otherwise the group is removed, and `unblock_job` is called with the id of each of its jobs.
    void recheck_barriers(Time now, const std::function<std::optional<Barrier>(GroupId)>& read_barrier,
                          const std::function<void(uint64_t job_id)>& unblock_job);

    /// Removes the jobs, for when their ids have become invalid, and keeps the groups with their timers.
    void clear_jobs();
    void clear() { groups_.clear(); }

    /// True if no job is blocked.
    bool empty() const;
    /// Considers only groups that have jobs.
    Time get_next_recheck_time() const;
    /// Names the barrier of the first group that has jobs. The result is transient if any job's barrier is expected to
    /// be released soon.
    Blocker make_blocker(Time now) const;

private:
    struct Group {
        std::optional<Barrier> barrier;
        Time recheck_at;
        std::vector<uint64_t> job_ids;
    };

    std::map<GroupId, Group> groups_;
};

}  // namespace ctq
