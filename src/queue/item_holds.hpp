#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "util/text.hpp"

namespace ctq {

/// The unfinished items of the jobs that continue item by item. Such a job holds back later jobs for those items.
/// Jobs are identified by their index in queue order.
class ItemHolds {
public:
    /// Replaces the hold of job `job_index` by the unfinished items of `item_progress`, which may be empty. Returns
    /// the jobs that it held back, which the caller must make ready again.
    std::vector<uint32_t> replace_hold(uint32_t job_index, std::string_view item_progress);
    /// Returns true, and remembers the job, if an earlier job holds `object`.
    bool try_hold_back(uint32_t job_index, std::string_view object);

    bool empty() const { return holds_.empty(); }
    /// Returns the index of the first job that has a hold, or `UINT32_MAX`.
    uint32_t get_first_index() const { return holds_.empty() ? UINT32_MAX : holds_.begin()->first; }

private:
    struct Hold {
        StringList sorted_handles;
        std::vector<uint32_t> waiting_jobs;
    };

    std::map<uint32_t, Hold> holds_;
};

}  // namespace ctq
