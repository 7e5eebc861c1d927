#include "worker/runners/dspace/entry_results.hpp"

namespace ctq::worker {
namespace {

/// Returns true if DSpace iterated over the items of `object`, and the entry should continue from where it ended.
bool should_iterate_items(const DspaceLaunch& launch, const DspaceObject& object) {
    if (object.statuses.empty()) return false;
    const bool is_iterated = object.statuses.size() > 1;
    if (launch.command_result.is_stopped) return is_iterated && launch.count_kept_statuses(object) > 0;
    if (is_iterated) return launch.is_finished(object) || launch.is_interrupted(object) || launch.has_single_object();
    // A crash after an object's own status may have happened on its first item.
    return launch.is_interrupted(object) && (launch.has_single_object() || launch.output.has_task_exception);
}

JobResult make_result_of_object(const DspaceLaunch& launch, const DspaceObject& object,
                                const ItemIteration::Limits& limits) {
    if (should_iterate_items(launch, object)) return ItemIteration({}, limits).apply_container_run(launch, object);
    if (launch.is_finished(object)) return launch.make_object_result(object);
    // An object that DSpace never started cannot have caused the crash, so its batch limit stays.
    if (!object.is_started || launch.command_result.is_stopped) return {};
    if (launch.has_single_object()) return launch.make_crash_result();
    return {.batch_limit = launch.is_suspect(object) ? 1 : halve_batch_size(launch.output.started_count),
            .is_started = true};
}

}  // namespace

JobResult make_entry_result(const DspaceLaunch& launch, const DspaceObject& object,
                            const ItemIteration::Limits& limits) {
    JobResult result = make_result_of_object(launch, object, limits);
    if (!object.statuses.empty()) result.resolved_object = object.statuses.front().subject;
    return result;
}

}  // namespace ctq::worker
