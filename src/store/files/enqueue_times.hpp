#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "store/files/queue_directory.hpp"
#include "util/hash.hpp"

// `.ctq/enqueued` has the enqueue times of the lines whose ticket field may be something else. Each record names a
// range of bytes in a queue file, and applies only while the file has those bytes there. So it needs no sync with the
// lines, and DSpace may delete the files: without a record, an entry's age comes from its ticket field or its file.
//
// Compaction stores the ranges of its copy beside those of the old files before its rename, so that either content has
// its records.

namespace ctq::files {

/// Consecutive lines of one queue file that were enqueued at the same time.
struct EnqueueRange {
    FileNumber file_number = 0;
    uint64_t offset = 0;
    uint64_t length = 0;
    uint64_t hash = 0;
    Time enqueued_at;
    /// These are not stored, and are set by `select_matching_ranges`.
    uint64_t first_line = 0;
    uint64_t line_count = 0;
};

using EnqueueRanges = std::vector<EnqueueRange>;

/// Computes the ranges of the bytes that are written to a queue file from `offset` on.
class EnqueueRangeBuilder {
public:
    EnqueueRangeBuilder(FileNumber file_number, uint64_t offset)
        : range_{.file_number = file_number, .offset = offset} {}

    /// Bytes whose `enqueued_at` is `infinite_future` belong to no range.
    void add_bytes(std::string_view bytes, Time enqueued_at) {
        if (enqueued_at != range_.enqueued_at) begin_range(enqueued_at);
        if (enqueued_at != infinite_future) hash_.add_bytes(bytes);
        range_.length += bytes.size();
    }
    /// Call it once, after the last `add_bytes`.
    EnqueueRanges take_ranges();

private:
    void begin_range(Time enqueued_at);

    EnqueueRanges ranges_;
    EnqueueRange range_;
    StreamingHash hash_;
};

/// Returns the stored ranges, oldest first. Corrupt records are skipped, because a power failure can leave them.
EnqueueRanges read_enqueue_ranges(const QueueDirectory& queue);
/// Returns those of `ranges` that match the first `size` bytes of `file`, in file order. Of two that overlap, the newer
/// one applies.
EnqueueRanges select_matching_ranges(const EnqueueRanges& ranges, FileNumber file_number, const os::File& file,
                                     uint64_t size);

/// Appends `ranges` without a sync. If `was_queue_empty`, they replace the stored ones, which match nothing.
void append_enqueue_ranges(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, const EnqueueRanges& ranges,
                           bool was_queue_empty);
/// Atomically replaces the stored ranges.
void replace_enqueue_ranges(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                            const EnqueueRanges& ranges);

}  // namespace ctq::files
