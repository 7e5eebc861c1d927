#include "worker/exit_policy.hpp"

#include <algorithm>

namespace ctq::worker {
namespace {

/// Returns whether `blocker` may end at any moment, when another process releases a lock or a resource.
bool depends_on_other_process(const Blocker& blocker) {
    using enum Blocker::Kind;
    return blocker.kind == contention || blocker.kind == slots_full || blocker.kind == resource_shortage;
}

}  // namespace

bool should_keep_waiting(const WaitStatus& status, bool has_lock_wait_timed_out) {
    return status.has_transient_blocker() ||
           (!has_lock_wait_timed_out && std::ranges::any_of(status.blockers, depends_on_other_process));
}

StringList format_blocked_reasons(const WaitStatus& status) {
    StringList reasons;
    for (const Blocker& blocker : status.blockers) {
        if (blocker.kind == Blocker::Kind::queue_reserved) reasons.emplace_back(blocker.error.value().what());
        if (!depends_on_other_process(blocker)) continue;
        if (!blocker.queue.empty()) {
            reasons.push_back(fmt::format("entries of queue {} are blocked: {}", quote(blocker.queue), blocker.reason));
        } else if (!std::ranges::contains(reasons, blocker.reason)) {
            // The scheduler and a runner may both report the same slot pool.
            reasons.push_back(blocker.reason);
        }
    }
    return reasons;
}

StringList format_pause_reasons(const WaitStatus& status) {
    StringList reasons;
    for (const Blocker& blocker : status.blockers) {
        if (blocker.kind == Blocker::Kind::queue_paused)
            reasons.push_back(fmt::format("queue {} is paused", quote(blocker.queue)));
        if (blocker.kind == Blocker::Kind::outside_window)
            reasons.push_back(fmt::format("queue {} is outside its window", quote(blocker.queue)));
    }
    return reasons;
}

std::string find_unavailable_reason(const WaitStatus& status, bool is_watching) {
    using enum Blocker::Kind;
    for (const Blocker::Kind kind : {task_paused, runner_failed, runner_unavailable}) {
        if (is_watching && kind != runner_failed) continue;
        for (const Blocker& blocker : status.blockers) {
            if (blocker.kind == kind && !blocker.reason.empty()) return blocker.reason;
        }
    }
    return "";
}

}  // namespace ctq::worker
