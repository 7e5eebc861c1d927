#include "queue/item_holds.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "queue/item_progress.hpp"

namespace ctq {

std::vector<uint32_t> ItemHolds::replace_hold(uint32_t job_index, std::string_view item_progress) {
    std::vector<uint32_t> released_jobs;
    if (auto node = holds_.extract(job_index)) released_jobs = std::move(node.mapped().waiting_jobs);
    if (item_progress.empty()) return released_jobs;

    StringList& handles = holds_[job_index].sorted_handles;
    for (ItemProgress::Item& item : parse_item_progress(item_progress).items) {
        if (!item.is_finished) handles.push_back(std::move(item.handle));
    }
    std::ranges::sort(handles);
    return released_jobs;
}

bool ItemHolds::try_hold_back(uint32_t job_index, std::string_view object) {
    for (auto& [holder_index, hold] : holds_) {
        if (holder_index >= job_index) break;
        if (!std::ranges::binary_search(hold.sorted_handles, object, std::less<>())) continue;
        hold.waiting_jobs.push_back(job_index);
        return true;
    }
    return false;
}

}  // namespace ctq
