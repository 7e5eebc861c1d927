#pragma once

#include <optional>

#include "store/files/compaction.hpp"
#include "store/files/snapshot.hpp"

namespace ctq::files {

/// This process's exclusive read access to a queue, under a process-scoped ticket. It retains the lowest `lockN` that
/// was free, which excludes DSpace's reader; writers continue in higher files. Methods acquire the mutexes that they
/// need. If they throw `MutexBusyError`, they have changed nothing.
class QueueReaderLock {
public:
    /// Recovers the queue and reserves it for `ticket`. Throws if another ticket has reserved it.
    QueueReaderLock(QueueDirectory queue, Ticket ticket);
    QueueReaderLock(const QueueReaderLock&) = delete;
    QueueReaderLock& operator=(const QueueReaderLock&) = delete;
    /// Releases the ticket and keeps its entries, unless it is already released or detached.
    ~QueueReaderLock();

    const QueueDirectory& queue() const { return queue_; }
    QueueSnapshot& snapshot() { return snapshot_; }
    int get_liveness_fd() const { return liveness_lock_->descriptor(); }

    /// Writes the snapshot's line states to the journal, with `holder` as the ticket's holder. If `holder` is not
    /// process-scoped, the ticket is detached and this object no longer owns it.
    void save_ticket(const LockHolder& holder);
    const LockHolder& holder() const { return ticket_.holder; }
    int64_t ticket_number() const { return ticket_.number; }
    /// Ends the ticket in `journal_state` and compacts the queue. Returns the resulting fingerprints, or `std::nullopt`
    /// if the queue has changed since the snapshot was taken.
    std::optional<FileFingerprints> release_ticket(JournalState journal_state);

    // The remaining methods are for a worker, which appends to the journal as jobs start and finish.

    /// Preallocates disk space, so that appending `byte_count` more bytes cannot fail on a full disk.
    void reserve_journal_space(uint64_t byte_count);
    void append_records(std::string_view records);
    /// Appends the `records` of a claim under the update mutex. Returns false, with nothing written, if
    /// `has_external_update()`. Throws `MutexBusyError` if an update is in progress.
    bool try_append_claim(std::string_view records);
    /// Returns whether another process has appended to the journal or replaced it. The caller must then call
    /// `compact_and_reload`.
    bool has_external_update();
    /// Reads the records that other processes have appended, for `is_deleted` and `is_cancelled`.
    void read_external_updates();
    /// These do not reflect this process's own appends.
    bool is_deleted(uint64_t entry_id) const;
    bool is_cancelled(uint64_t entry_id) const;
    /// Declares that `byte_count` appended bytes would survive a rewrite of the journal, so they do not trigger one.
    void add_checkpoint_bytes(uint64_t byte_count) { checkpoint_size_ += byte_count; }
    /// Syncs the queue files and then the journal. Rewrites the journal if it has grown to over twice its last
    /// checkpoint.
    void sync_journal();
    /// Extends the snapshot with newly appended lines. Returns false if the caller must call `compact_and_reload`
    /// instead.
    bool try_extend_snapshot();
    /// Compacts the queue and takes a new snapshot. Calls `on_snapshot_invalidated` once the mutexes are acquired,
    /// before entry ids change.
    void compact_and_reload(const std::function<void()>& on_snapshot_invalidated);

private:
    const LineStates& get_line_states(uint64_t entry_id) const;
    void begin_snapshot(FileLocks& locks);
    void replace_journal(const MutexGuard& mutex, const Journal& journal);
    /// Acquires the update mutex if the holder is a worker. Other holders' journals are never updated by another
    /// process.
    std::optional<UpdateMutexGuard> lock_updates() const;

    QueueDirectory queue_;
    Ticket ticket_;
    FileNumber lock_number_ = 0;
    std::optional<KernelLock> liveness_lock_;
    QueueSnapshot snapshot_;
    /// Opened with O_APPEND. `journal_size_` counts only the bytes that this process wrote.
    os::File journal_;
    uint64_t journal_size_ = 0;
    uint64_t journal_inode_ = 0;
    uint64_t checkpoint_size_ = 0;
    uint64_t reserved_size_ = 0;
    bool has_external_update_ = false;
    /// The journal's line states as of `read_external_updates`, and how many of its bytes other processes had written.
    LineStatesByFile updated_line_states_;
    uint64_t external_byte_count_ = 0;
    /// The `format` file, kept open because each claim locks the update mutex in it.
    os::File lock_file_;
};

}  // namespace ctq::files
