#include "worker/runner.hpp"

#include <cassert>

namespace ctq::worker {

void Run::complete(std::vector<JobResult> results) {
    assert(!is_completed);
    is_completed = true;
    completion_queue->push({id, std::move(results)});
}

void Run::complete_part(Completion::Scope scope, std::vector<JobResult> results, bool should_release_objects) const {
    assert(!is_completed);
    assert(scope != Completion::Scope::all_jobs);
    completion_queue->push({id, std::move(results), scope, should_release_objects});
}

std::string Run::format_description() const {
    const Job& job = jobs.front();
    return fmt::format("{} {}{} of queue {}", job.task(), job.entry().object(),
                       jobs.size() > 1 ? fmt::format(" and {} more", jobs.size() - 1) : "", queue);
}

void add_slot_blocker(const SlotSemaphore& slots, WaitStatus& status) {
    const auto blocked_pool = slots.find_blocked_pool();
    if (!blocked_pool) return;
    status.blockers.push_back(
        {.kind = Blocker::Kind::slots_full,
         .reason = fmt::format("entries are blocked: other workers hold all slots of {}", blocked_pool->pool),
         .is_transient = blocked_pool->is_transient});
}

}  // namespace ctq::worker
