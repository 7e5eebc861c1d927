#include "worker/runners/dspace/outage_detector.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace ctq::worker {
namespace {

/// Each counted launch fails on other objects, so fewer bad objects than this are never taken for an outage.
constexpr int max_failed_launches = 20;
constexpr Duration suspension_duration = 5min;

/// Returns true if the task got through an object, even if DSpace then rolled back.
bool has_evidence_of_progress(const DspaceLaunch& launch) {
    if (!launch.traits.has_status_lines) return launch.has_exited_cleanly() || launch.output.started_count > 1;
    return std::ranges::any_of(launch.output.objects, [](const DspaceObject& object) {
        return std::ranges::any_of(object.statuses,
                                   [](const DspaceStatus& status) { return status.outcome != Outcome::error; });
    });
}

}  // namespace

void OutageDetector::record_launch(const std::string& task, const DspaceLaunch& launch, bool is_retry, Time now) {
    if (has_evidence_of_progress(launch)) {
        states_by_task_.erase(task);
        return;
    }
    if (is_retry) return;
    TaskState& state = states_by_task_[task];
    if (++state.failed_launch_count < max_failed_launches) return;
    state.suspended_until = now + suspension_duration;
    state.reason = fmt::format(
        "DSpace finished no entry of task {} in {} consecutive launches, so the rest stay in the queue; check the "
        "task's class, DSpace's database and its storage",
        quote(task), state.failed_launch_count);
    if (!launch.output.exception_line.empty()) state.reason += "; the last exception: " + launch.output.exception_line;
    warn_(attach_launch_output(fmt::format("task {} is suspended after repeated errors", quote(task)), launch));
}

bool OutageDetector::is_suspended(const std::string& task) const {
    const auto match = states_by_task_.find(task);
    return match != states_by_task_.end() && match->second.suspended_until;
}

WaitStatus OutageDetector::poll_timers(Time now) {
    WaitStatus status;
    for (auto& [task, state] : states_by_task_) {
        if (!state.suspended_until) continue;
        status.schedule_poll(*state.suspended_until);
        if (now < *state.suspended_until) {
            status.blockers.push_back({.kind = Blocker::Kind::runner_unavailable, .reason = state.reason});
        } else {
            // The count stays, so the next failed launch suspends the task again.
            state.suspended_until.reset();
            status.blockers.push_back({.kind = Blocker::Kind::claim_outdated, .is_transient = true});
        }
    }
    return status;
}

}  // namespace ctq::worker
