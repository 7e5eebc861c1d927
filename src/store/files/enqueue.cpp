#include "store/files/enqueue.hpp"

#include <array>

#include "os/system.hpp"
#include "store/files/delayed_entries.hpp"
#include "store/files/scan.hpp"

namespace ctq::files {
namespace {

constexpr uint64_t min_line_bytes = 5;

/// Returns the number of bytes appended between `before` and `after`, or `std::nullopt` if a file changed in any other
/// way.
std::optional<uint64_t> get_appended_bytes(const FileFingerprints& before, FileFingerprints after) {
    uint64_t byte_count = 0;
    for (const auto& [file_number, file] : before) {
        const auto& [inode, size, modified_at] = file;
        auto& [current_inode, current_size, current_modified_at] = after[file_number];
        if (current_inode != inode || current_size < size ||
            (current_size == size && current_modified_at != modified_at))
            return std::nullopt;
        current_size -= size;
    }
    for (const auto& [file_number, file] : after) byte_count += std::get<1>(file);
    return byte_count;
}

uint64_t count_deleted_lines(const LineStatesByFile& files) {
    uint64_t deleted_count = 0;
    for (const auto& [file_number, line_states] : files) deleted_count += line_states.deleted_lines.size();
    return deleted_count;
}

}  // namespace

bool PendingCounter::is_within_limit(const QueueDirectory& queue, uint64_t max_count) {
    const QueueFileMap file_map = queue.list_files();
    uint64_t byte_count = 0;
    for (const auto& [file_number, file_info] : file_map) byte_count += file_info.size;
    // The file sizes give an upper bound of the entry count, which usually avoids a scan.
    if (byte_count / min_line_bytes <= max_count) {
        cached_count_ = {make_fingerprints(file_map), byte_count / min_line_bytes};
        return true;
    }
    // A full queue whose files have only grown stays full until the journal has marked enough lines as deleted.
    const bool was_full = cached_count_ && cached_count_->pending_count > max_count &&
                          get_appended_bytes(cached_count_->fingerprints, make_fingerprints(file_map));
    if (was_full && cached_count_->pending_count + cached_count_->deleted_count >
                        max_count + count_deleted_lines(read_journal(queue).files))
        return false;

    QueueSnapshot snapshot = take_snapshot(queue);
    CachedCount new_count{snapshot.get_fingerprints(), 0, count_deleted_lines(snapshot.copy_line_states())};
    const auto count_block = [&](std::span<ScannedEntry> block) {
        new_count.pending_count += block.size();
        return true;
    };
    scan_snapshot(snapshot, count_block, [](auto&&...) {});
    cached_count_ = new_count;
    return new_count.pending_count <= max_count;
}

bool PendingCounter::is_still_within_limit(const QueueFileMap& file_map, uint64_t max_count) const {
    const auto byte_count =
        cached_count_ ? get_appended_bytes(cached_count_->fingerprints, make_fingerprints(file_map)) : std::nullopt;
    return byte_count && cached_count_->pending_count + *byte_count / min_line_bytes <= max_count;
}

AppendedRange enqueue_payload(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                              const RecoveryResult& recovery_result, const EnqueuePayload& payload,
                              bool may_defer_sync) {
    if (payload.entry_count == 0) return {};
    if (payload.due_at > os::now()) {
        add_delayed_entries(queue, queue_mutex, payload);
        return {};
    }
    // A due time that has already passed is not the time of this enqueue.
    const std::array payloads{EnqueuePayload{.entry_count = payload.entry_count,
                                             .write_lines = std::cref(payload.write_lines),
                                             .file = payload.file,
                                             .has_submit_times = payload.has_submit_times}};
    AppendedRange range = append_lines(queue, queue_mutex, recovery_result.file_map,
                                       recovery_result.get_min_writable_number(), payloads, may_defer_sync);
    // DSpace's reader may have deleted the lower files meanwhile, which leaves a gap in the numbering. The entries are
    // already stored, so a failure to close the gap is only a warning.
    if (range.file_number == 0 || recovery_result.ticket) return range;
    try {
        recover_queue(queue, queue_mutex);
    } catch (const Error& error) {
        queue.options().warn(error.what());
    }
    return range;
}

}  // namespace ctq::files
