#pragma once

#include <string>

#include "ctq/queue_inspector.hpp"

// Sealing, migration and pruning can each be interrupted at any point, and can run in several processes at once. A log
// is deleted only once its sealed form is durable, and a segment only once the record of its pruning is.

namespace ctq::history {

void seal_closed_logs(HistoryStorage& storage);
/// Seals the log `number`, to which no process may append, and returns its `SegmentMetadata::max_time`.
Time seal_log(HistoryStorage& storage, uint64_t number);

/// Seals every segment that format 1 or 2 wrote in the current format, in order. No process may append to them.
void migrate_legacy_segments(HistoryStorage& storage);

/// Prunes the events at the start of the history that are older than `retention`, within 1% of it. A segment is deleted
/// when all of its events are pruned.
void prune_history(HistoryStorage& storage, Time now, Duration retention);
/// Calls `prune_history`, and passes an error to `warn` so that it does not stop the caller's other work.
void prune_or_warn(QueueInspector& store, const std::string& queue, Duration retention, const WarningHandler& warn);

}  // namespace ctq::history
