#pragma once

#include <span>

#include "store/files/queue_directory.hpp"

namespace ctq::files {

/// The position of appended lines.
struct AppendedRange {
    FileNumber file_number = 0;
    uint64_t offset = 0;
    uint64_t size = 0;
    /// Open if the lines are not durable yet, so that `sync_appended_range` must be called.
    os::File unsynced_file;
    std::string unsynced_lines;
};

/// Appends all of `payloads` to the first lockable queue file that is numbered `min_number` or higher and is not below
/// a non-empty file in `file_map`, or throws and appends nothing. It does not close a gap in the numbering, so recovery
/// can call it. A payload's `due_at`, if set, counts as its enqueue time. The lines are durable on return, unless
/// `may_defer_sync` is true.
AppendedRange append_lines(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                           const QueueFileMap& file_map, FileNumber min_number,
                           std::span<const EnqueuePayload> payloads, bool may_defer_sync = false);

/// Makes `range` durable. The caller has released the queue mutex, so the syncs of concurrent writers overlap. If the
/// sync fails, this erases the lines and throws; the message says so if a reader may have taken them meanwhile.
void sync_appended_range(const QueueDirectory& queue, const AppendedRange& range);

}  // namespace ctq::files
