#pragma once

#include <functional>
#include <optional>

#include "ctq/event.hpp"
#include "ctq/transfer.hpp"

namespace ctq {

/// A history at one time. All segments but the last are closed, so their events never change.
struct HistorySnapshot {
    HistoryIndex index;
    /// Encoded. It is read after `index`, so it covers all the events that were pruned by then.
    std::string pruned_entry_filter;
    std::optional<Segment> last_segment;
};

HistorySnapshot take_history_snapshot(HistoryStorage& storage);

/// Moves the head over the valid commits that follow it in the last log, and cuts the log there. It stops before a
/// commit with an event for which `is_excluded`, if set, returns true. A log that does not match the head stays as it
/// is, so that the damage stays evident.
void advance_snapshot_head(HistorySnapshot& snapshot, const std::function<bool(const Event&)>& is_excluded = nullptr);

/// Passes the segments of `snapshot` to `sink`. Throws `ErrorKind::contention` if one has been pruned since.
void export_segments(const std::string& queue, HistoryStorage& storage, const HistorySnapshot& snapshot,
                     QueueSink& sink);

/// True if `original` has events, and `copy` neither has its chain nor has pruned that part.
bool lacks_history(HistoryStorage& copy, HistoryStorage& original);

}  // namespace ctq
