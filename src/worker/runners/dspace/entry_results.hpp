#pragma once

#include "worker/runners/dspace/item_iteration.hpp"
#include "worker/runners/dspace/launch.hpp"

namespace ctq::worker {

/// Returns the result of the entry for `object`, which is in the scratch queue of `launch`. A crash costs an attempt
/// only if the entry ran alone, or if it happened among the items of the entry's container.
JobResult make_entry_result(const DspaceLaunch& launch, const DspaceObject& object,
                            const ItemIteration::Limits& limits);

}  // namespace ctq::worker
