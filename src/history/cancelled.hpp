#pragma once

#include <string>
#include <vector>

#include "history/later_work.hpp"
#include "history/reader.hpp"

namespace ctq::history {

struct CancelledEntry : PastRequest {
    /// The sequence number of the event that restored it, or 0.
    uint64_t undo_sequence = 0;
    /// True if the history cannot show its order relative to another cancelled entry, and that order matters.
    bool is_order_unknown = false;
};

/// Returns the entries that were cancelled from the first cancel that `query` selects on, including those that have
/// been restored. Related entries are in the order that they had in the queue, and delayed ones come last.
std::vector<CancelledEntry> load_cancelled_entries(QueueInspector& store, const std::string& queue, Query query,
                                                   const TaskEffects& effects, const WarningHandler& warn);

}  // namespace ctq::history
