#pragma once

#include <cstdint>
#include <set>

#include "store/files/queue_directory.hpp"

// DSpace's `lockN` files, and the detection and repair of torn writes.
//
// An unterminated last line was either written by hand or truncated by a crash. Its content cannot show which:
// `10673/4211` truncated to `10673/4` is still a valid object. Two facts show that it may be truncated:
//
// - A stale writer lock means that a writer was killed.
// - The *append marker*, `.ctq/appends`, has the id of the boot in which ctq appended. If that is not this boot, a
//   power loss may have interrupted an append, and dropped its unsynced lock file.

namespace ctq::files {

/// Returns how many of the first `size` bytes of `file` may be delivered. An unterminated last line is excluded if
/// `has_stale_writer_lock`, if the append marker is from another boot, or if it contains a destructive task.
uint64_t get_valid_length(const QueueDirectory& queue, const os::File& file, uint64_t size, bool has_stale_writer_lock);

/// Returns whether the first `size` bytes of `file` are empty or end with a newline.
bool ends_with_newline(const os::File& file, uint64_t size);

/// Returns whether the first `size` bytes end with an unterminated line and a process has `file` open for writing. The
/// caller must have it open read-only, or it counts as a writer.
bool is_append_in_progress(const os::File& file, uint64_t size);

/// Makes `file` end with a newline: appends one, or moves the last line to the rejected list if `get_valid_length`
/// excludes it. Returns the new size. The caller holds the file's `lockN`.
uint64_t repair_torn_write(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, const os::File& file,
                           bool has_stale_writer_lock);

/// The reader lock files that one operation holds under the queue mutex. The destructor removes those that are not
/// retained.
class FileLocks {
public:
    FileLocks(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex)
        : queue_(queue), queue_mutex_(queue_mutex) {}
    FileLocks(const FileLocks&) = delete;
    FileLocks& operator=(const FileLocks&) = delete;
    ~FileLocks();

    const QueueMutexGuard& queue_mutex() const { return queue_mutex_; }

    /// Creates `lockN`, or takes over a lock file that ctq created. Waits for a DSpace lock until that is 1 second old,
    /// and then returns false.
    bool try_acquire(FileNumber file_number);
    /// Acquires the lowest available lock, starting at the given number, and returns its number.
    FileNumber acquire_lowest(FileNumber file_number = 0);
    bool is_held(FileNumber file_number) const { return held_numbers_.contains(file_number); }
    /// Makes the destructor leave the locks up to and including `lock_number`, which belong to a ticket.
    void retain_through(FileNumber lock_number) { retain_below_ = lock_number + 1; }
    void retain_none() { retain_below_ = 0; }

private:
    const QueueDirectory& queue_;
    const QueueMutexGuard& queue_mutex_;
    std::set<FileNumber> held_numbers_;
    std::set<FileNumber> timed_out_numbers_;
    FileNumber retain_below_ = 0;
};

/// Removes a lock file that this process created. A failure is only a warning, because the next recovery removes the
/// file.
void remove_lock_file(const QueueDirectory& queue, FileNumber file_number) noexcept;

/// Removes the lock file of a dead writer, after repairing the queue file's last line.
void clear_stale_writer_lock(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber file_number);

/// Locks queue file `file_number`, and calls `repair_torn_write` if it needs that. Returns false if its last line stays
/// unterminated, because the file is locked or the line is still being written.
bool terminate_last_line(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber file_number);

/// Makes the name of queue file `file_number` durable, and ensures that a torn append to it is detected after a power
/// loss. It syncs only before the first append to `file` in each boot. The caller holds the file's writer lock.
/// Returns false if the detection depends on that lock, which must then be held until the append is durable.
bool prepare_append(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber file_number,
                    const os::File& file);

/// If the append marker is from another boot, repairs the last line of each file in `file_map` and removes the marker.
/// Returns whether a file may have changed. Stale locks must have been cleared.
bool repair_after_reboot(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, const QueueFileMap& file_map);

}  // namespace ctq::files
