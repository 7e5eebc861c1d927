#include "worker/runners/dspace/task_traits.hpp"

#include <algorithm>
#include <array>

namespace ctq::worker {
namespace {

/// These tasks change at most the replica store, and do so before DSpace prints their status.
constexpr std::array tasks_without_database_changes{
    "auditaip",    "auditmanifest",    "checklinks",   "estaipsize",     "fetchaip",       "fetchmanifest",
    "noop",        "profileformats",   "readodometer", "removeaip",      "removemanifest", "requiredmetadata",
    "transmitaip", "transmitmanifest", "verifyaip",    "verifymanifest", "vscan",          "transmitsingleaip"};

/// These tasks need an object's parent to exist.
constexpr std::array restoring_tasks{"restorefromaip", "restorekeepexisting", "restoresinglefromaip", "replacewithaip",
                                     "replacesinglewithaip"};

}  // namespace

DspaceTaskTraits get_dspace_task_traits(std::string_view name, const TaskConfig& settings, const Config& config) {
    const DspaceConfig& dspace = config.dspace.value();
    const bool leaves_database_unchanged = std::ranges::contains(tasks_without_database_changes, name);
    const TaskEffects::Effects effects = config.effects.get_effects(name);
    return {.has_status_lines = dspace.status_lines,
            .needs_commit = settings.needs_commit.value_or(!leaves_database_unchanged),
            .commits_each_item = dspace.commits_each_item,
            // Of the tasks in that list, only this one suspends on the command line.
            .may_suspend = !leaves_database_unchanged || name == "requiredmetadata",
            .is_destructive = effects.destructive || effects.affects_others,
            .keeps_order = settings.keep_order.value_or(std::ranges::contains(restoring_tasks, name))};
}

}  // namespace ctq::worker
