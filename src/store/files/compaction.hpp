#pragma once

#include "store/files/snapshot.hpp"

// Compaction runs under the queue mutex and acquires the lock of every non-empty file, in ascending order. Its steps,
// and why a crash after each is safe:
//
// 1. Copy the pending lines to a temporary file, and append the bad lines to the rejected list. No queue file has
//    changed yet; at worst a bad line is listed twice.
// 2. Write the intent. The journal now has two sets of line states, for before and after the rename.
// 3. Rename the copy over the lowest file. That file's content decides which set applies, so this is the commit point.
// 4. Clear the other files. The second set marks all their lines as deleted, and does not match an empty file.
// 5. Write the journal without the applied line states, and only then unlock: a stale line state would match an
//    identical line that is appended later.
//
// At every step, each pending line has exactly one copy that is not marked as deleted.

namespace ctq::files {

struct CompactionRequest {
    /// `reserved` keeps the ticket, for a worker that continues. `remove_pending` ends the ticket and deletes its
    /// reserved lines. `release_pending` ends it and keeps them. With the first two, a file is rewritten even if that
    /// only removes bad lines.
    JournalState journal_state = JournalState::release_pending;

    /// If true, a failure to copy the pending lines throws, with nothing changed, unless the disk is full. If false, it
    /// is a warning.
    bool must_succeed = false;
};

/// Fingerprints of the non-empty queue files before and after compaction.
struct CompactionResult {
    FileFingerprints before;
    FileFingerprints after;
};

/// Moves every pending line, in order, to the lowest file that can be locked, and clears the other files. Ends the
/// ticket unless `request.journal_state` is `reserved`.
///
/// Compaction can be interrupted at any point, and the next call completes it. If there is no disk space for a copy,
/// the journal keeps marking the deleted lines, so the queue can still drain.
CompactionResult compact_queue(const QueueDirectory& queue, FileLocks& locks, const CompactionRequest& request);

}  // namespace ctq::files
