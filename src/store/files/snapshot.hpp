#pragma once

#include <cstdint>
#include <map>

#include "store/files/enqueue_times.hpp"
#include "store/files/file_locks.hpp"
#include "store/files/journal.hpp"
#include "util/hash.hpp"

// A snapshot is the state of a queue's files at one time. It stays valid without any lock, because:
//
// - a queue file is only appended to or replaced, and a snapshot keeps its files open and reads only up to their
//   recorded sizes;
// - line states refer to lines by number, and apply only while the file starts with the prefix whose length and hash
//   they store. Mismatched line states are dropped, which can repeat work but never removes a line;
// - `take_snapshot` reads the journal before the files, and retries if either was replaced meanwhile.

namespace ctq::files {

/// One open `queueN`. Its first `size` bytes never change.
struct QueueFile {
    os::File file;
    uint64_t inode = 0;
    Time modified_at;
    /// End offset of the last line that may be delivered.
    uint64_t size = 0;
    /// A possibly truncated line follows `size`. Only `take_snapshot` sets this; a locked snapshot repairs the file.
    bool has_torn_write = false;
    /// If true, `locked_since` is the time at which DSpace created the lock file.
    bool is_locked_by_dspace = false;
    Time locked_since;
    LineStates line_states;
    /// The lines that the journal's ticket reserved. `line_states.reserved_lines` starts empty, and collects the lines
    /// of a new reservation.
    Bitmap ticket_lines;
    /// If true, a scan may skip lines outside `ticket_lines`. Its counts and hash are then invalid, and must not be
    /// saved.
    bool scan_reserved_only = false;
    /// Empty unless `load_enqueue_times` was called.
    EnqueueRanges enqueue_ranges;
    /// The part of the file that has been scanned, and its running hash.
    FilePrefix scanned_prefix;
    StreamingHash hash;

    /// Updates `inode`, `size` and `modified` with fstat.
    void refresh_status();
};

/// The inode, size and modification time of each non-empty file, for change detection. All are zero for a file that
/// DSpace has locked.
using FileFingerprints = std::map<FileNumber, std::tuple<uint64_t, uint64_t, Time>>;

FileFingerprints make_fingerprints(const QueueFileMap& file_map);

/// A queue's files at one time, with the line states that match their content.
struct QueueSnapshot {
    std::map<FileNumber, QueueFile> files;
    /// The journal has reserved lines in a file that no longer matches its prefix.
    bool is_reservation_stale = false;
    /// The journal has any line state for a file that no longer matches its prefix.
    bool has_stale_line_states = false;
    bool are_locks_reported = false;
    /// When the live worker, if any, reserved the queue. Attempts that started earlier belong to a dead worker.
    std::optional<Time> worker_since;
    /// `Journal::event_count`, as `apply_journal_text` has read it.
    uint64_t journal_event_count = 0;

    /// Sets `worker_since` from `ticket`, whose `state` must have been evaluated.
    void set_active_ticket(const std::optional<Ticket>& ticket);

    LineStatesByFile copy_line_states() const;
    FileFingerprints get_fingerprints() const;
};

/// Takes a snapshot, with the journal applied, without acquiring a lock or modifying a file.
QueueSnapshot take_snapshot(const QueueDirectory& queue);
/// The two steps of `take_snapshot`. The first returns nothing if a concurrent change has interfered. `journal_text`
/// must have no record that was appended to `journal_file` after the first step began.
std::optional<QueueSnapshot> try_open_snapshot(const QueueDirectory& queue, const os::File& journal_file);
void apply_journal_text(const QueueDirectory& queue, QueueSnapshot& snapshot, std::string_view journal_text);

/// Acquires in `locks` the lock of every non-empty file, repairs torn writes and opens the files. Files that DSpace has
/// locked are opened unmodified. Does not apply the journal.
QueueSnapshot take_locked_snapshot(const QueueDirectory& queue, FileLocks& locks);

/// Copies the line states of `journal` to the files of `snapshot`. Line states whose prefix does not match are dropped,
/// so they delete no line.
void apply_journal(QueueSnapshot& snapshot, Journal journal);

/// Makes a scan of `snapshot` set `ScannedEntry::enqueued_at`. It reads the files that have recorded enqueue times.
void load_enqueue_times(const QueueDirectory& queue, QueueSnapshot& snapshot);

/// Adds to the scanned `snapshot` the lines that `newer_snapshot` has in addition. Returns false if a file changed
/// other than by an append; the caller must then discard `snapshot`.
bool try_merge_snapshot(QueueSnapshot& snapshot, QueueSnapshot newer_snapshot);

}  // namespace ctq::files
