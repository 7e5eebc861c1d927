#pragma once

#include <string>
#include <vector>

#include "store/files/queue_directory.hpp"

// A script that appends with `>>` takes no lock, so its lines can arrive in a file that compaction has already copied
// or replaced. Each replaced file therefore gets a hard link, `.ctq/replaced-TIME-INODE-OFFSET`, where OFFSET is the
// number of bytes already processed. The link is retained until no process has the file open for writing.
//
// The link is created before the rename, and its offset advances only after the appended lines are durable in the
// queue, so a crash can duplicate those lines but not lose them. A link to a file that is still a queue file was left
// by a crash, and is ignored.

namespace ctq::files {

struct ReplacedFile {
    std::string name;
    os::FileStatus status;
    /// Bytes from this offset on are unlocked appends that are not yet in the queue.
    uint64_t offset = 0;
    /// When the file was replaced, or when `offset` last advanced.
    Time updated_at;
};

/// Returns the files of all `replaced-*` links, oldest first.
std::vector<ReplacedFile> list_retained_links(const QueueDirectory& queue);
/// Returns whether `file` is still a `queueN`, because a crash prevented its replacement.
bool is_queue_file(const QueueDirectory& queue, const ReplacedFile& file);
/// Returns the retained files that are no longer queue files, oldest first.
std::vector<ReplacedFile> list_replaced_files(const QueueDirectory& queue);
bool has_unlocked_appends(const QueueDirectory& queue);

/// Creates the link for `queueN`, whose first `offset` bytes are processed. Call it before the file is replaced or
/// removed.
void retain_replaced_file(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber file_number,
                          uint64_t offset);
/// Unlinks the retained files that have no unprocessed bytes and no writer.
void discard_replaced_files(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex);

/// Durably records that the first `offset` bytes of `file` are in the queue.
void advance_replaced_offset(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, const ReplacedFile& file,
                             uint64_t offset);

}  // namespace ctq::files
