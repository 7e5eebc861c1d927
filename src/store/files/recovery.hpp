#pragma once

#include <optional>
#include <vector>

#include "store/files/queue_directory.hpp"

// While the queue mutex is held, no live ctq process is in the middle of a change, so any partial state was left by a
// dead process:
//
// - A writer lock means that the file's last line may be truncated. That line is durably moved to the rejected list
//   before the lock is removed, so a crash in between loses no information.
// - An append marker from another boot means the same for every file. It is removed after all have been repaired.
// - A reader lock belongs to the journal's ticket if its holder is live. Otherwise compaction takes it over.
// - A journal that is not `clean` and has no live ticket means that a compaction is incomplete, at any of its steps.
//
// Each step leaves one of these states, so recovery itself can be killed at any point. DSpace's locks are never
// removed.

namespace ctq::files {

/// The state of a queue after recovery.
struct RecoveryResult {
    QueueFileMap file_map;
    /// The live ticket, if any, and the number of its highest lock file.
    std::optional<Ticket> ticket;
    FileNumber lock_number = 0;

    /// Returns the lowest file number that is not locked by the ticket.
    FileNumber get_min_writable_number() const { return ticket ? lock_number + 1 : 0; }
};

/// The first step of every modification. Takes over the locks of dead ctq processes, completes their operations, closes
/// gaps in the numbering, and enqueues unlocked appends and due delayed entries. If there is nothing to recover it
/// costs two directory listings, regardless of the queue's length.
RecoveryResult recover_queue(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex);

/// Calls `recover_queue` if a worker may have left tombstones whose events a power cut has lost. It must precede any
/// append to the history, whose events would otherwise satisfy the event counts of those tombstones.
void recover_dead_worker(const QueueDirectory& queue);

/// Appends the unprocessed lines of replaced files to a queue file numbered `min_number` or higher, and then calls
/// `discard_replaced_files`. Returns whether it appended any line.
bool recover_unlocked_appends(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber min_number);

/// Returns the numbers of ctq's lock files that do not belong to a live ticket with `lock_number`. They are certainly
/// stale only if `file_map` was listed under the queue mutex.
std::vector<FileNumber> find_stale_locks(const QueueFileMap& file_map, bool is_ticket_alive, FileNumber lock_number);

}  // namespace ctq::files
