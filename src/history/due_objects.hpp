#pragma once

#include <vector>

#include "ctq/queue_inspector.hpp"
#include "history/inventory.hpp"
#include "util/text.hpp"

namespace ctq::history {

struct RollingAudit {
    std::string queue;
    StringList tasks;
    /// A success or a release is recent from this time on.
    Time since;
    size_t max_object_count = SIZE_MAX;
};

/// Returns the objects for which one of `audit.tasks` is neither pending nor done: first those that were never
/// attempted, and then the least recently attempted. A task is done if it has recently succeeded or been released, and
/// no failure, error, destructive task or loss of events has followed in `audit.queue`.
///
/// It searches from the newest event backwards, and stops once older events cannot change which objects are returned.
/// The objects that it has not found by then are in the order of `inventory`.
std::vector<std::string_view> find_due_objects(QueueInspector& store, const TaskEffects& effects,
                                               const Inventory& inventory, const RollingAudit& audit,
                                               const WarningHandler& warn);

}  // namespace ctq::history
