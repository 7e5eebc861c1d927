#include "store/files/writer.hpp"

#include "os/permissions.hpp"
#include "os/system.hpp"
#include "store/files/disk_reserve.hpp"
#include "store/files/enqueue_times.hpp"
#include "store/files/file_locks.hpp"
#include "store/files/journal.hpp"
#include "store/files/replaced_files.hpp"

namespace ctq::files {
namespace {

/// Bounds the lines that are kept in memory until a deferred sync has succeeded.
constexpr uint64_t max_deferred_bytes = uint64_t{1} << 20;

/// Returns `min_number` or the number of the last non-empty file, whichever is higher, so that file order equals the
/// order of ctq's appends.
FileNumber find_first_writable_number(const QueueFileMap& file_map, FileNumber min_number) {
    FileNumber file_number = min_number;
    for (const auto& [other_number, file_info] : file_map) {
        if (file_info.size > 0) file_number = std::max(file_number, other_number);
    }
    return file_number;
}

/// Renames `spool_file` over `empty_file`, which avoids copying the lines. Returns false, with the queue unchanged, if
/// it cannot be linked there or given equivalent permissions.
bool adopt_spool_file(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber file_number,
                      const os::File& empty_file, const os::File& spool_file) {
    os::copy_permissions(empty_file, spool_file);
    if (!os::preserves_access(empty_file, spool_file)) return false;
    spool_file.sync();
    queue.state().remove_file(QueueDirectory::temp_file_name);
    if (!queue.state().link_unnamed_file(spool_file, QueueDirectory::temp_file_name)) return false;
    retain_replaced_file(queue, queue_mutex, file_number, 0);
    queue.state().rename_file(QueueDirectory::temp_file_name, queue.directory(), get_queue_file_name(file_number));
    try {
        queue.directory().sync();
    } catch (const Error&) {
        spool_file.truncate(0);
        throw;
    }
    return true;
}

/// Writes the lines of `payloads` to `sink`, and returns the ranges whose enqueue times must be recorded.
EnqueueRanges write_payloads(std::span<const EnqueuePayload> payloads, FileNumber file_number, uint64_t offset,
                             const Sink& sink) {
    EnqueueRangeBuilder range_builder(file_number, offset);
    for (const EnqueuePayload& payload : payloads) {
        const Time enqueued_at = payload.has_submit_times ? infinite_future : payload.due_at.value_or(os::now());
        payload.write_lines([&](std::string_view lines) {
            range_builder.add_bytes(lines, enqueued_at);
            sink(lines);
        });
    }
    return range_builder.take_ranges();
}

AppendedRange write_to_locked_file(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                                   FileNumber file_number, std::span<const EnqueuePayload> payloads,
                                   bool was_queue_empty, bool may_defer_sync) {
    os::File file = queue.open_or_create_file(queue_mutex, file_number, os::OpenMode::append);
    if (const os::File* spool_file = payloads.front().file;
        spool_file != nullptr && payloads.size() == 1 && file.size() == 0) {
        if (!payloads.front().has_submit_times)
            append_enqueue_ranges(queue, queue_mutex, write_payloads(payloads, file_number, 0, ignore),
                                  was_queue_empty);
        if (adopt_spool_file(queue, queue_mutex, file_number, file, *spool_file))
            return {file_number, 0, spool_file->size()};
    }
    may_defer_sync &= prepare_append(queue, queue_mutex, file_number, file);
    AppendedRange range{file_number, repair_torn_write(queue, queue_mutex, file, false)};
    os::AppendTransaction transaction(file, range.offset);
    const EnqueueRanges time_ranges = write_payloads(payloads, file_number, range.offset, [&](std::string_view lines) {
        transaction.write(lines);
        range.size += lines.size();
        may_defer_sync &= range.size <= max_deferred_bytes;
        if (may_defer_sync) range.unsynced_lines += lines;
    });
    append_enqueue_ranges(queue, queue_mutex, time_ranges, was_queue_empty);
    if (!may_defer_sync) {
        transaction.commit();
        return range;
    }
    transaction.commit_without_sync();
    range.unsynced_file = std::move(file);
    return range;
}

/// Overwrites `range` with blank lines, because other writers' lines may follow it. Returns false if that fails, or if
/// a reader may have read the lines.
bool try_erase_range(const QueueDirectory& queue, const AppendedRange& range) try {
    const QueueMutexGuard queue_mutex = queue.state().lock_queue();
    Journal journal = read_journal(queue);
    if (queue.state().is_byte_locked(ticket_liveness_byte) ||
        journal.files[range.file_number].prefix.length > range.offset ||
        !queue.try_create_lock(queue_mutex, range.file_number, LockKind::writer))
        return false;
    // A descriptor with O_APPEND cannot overwrite.
    const os::File file = queue.directory().open_file(get_queue_file_name(range.file_number), os::OpenMode::write);
    const bool is_unchanged = file && file.get_status().is_same_file(range.unsynced_file.get_status()) &&
                              file.read_text(range.offset, range.size) == range.unsynced_lines;
    if (is_unchanged) file.write_at(range.offset, std::string(range.size, '\n'));
    remove_lock_file(queue, range.file_number);
    return is_unchanged;
} catch (const Error&) {
    return false;
}

}  // namespace

AppendedRange append_lines(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                           const QueueFileMap& file_map, FileNumber min_number,
                           std::span<const EnqueuePayload> payloads, bool may_defer_sync) {
    FileNumber file_number = find_first_writable_number(file_map, min_number);
    while (!terminate_last_line(queue, queue_mutex, file_number) ||
           !queue.try_create_lock(queue_mutex, file_number, LockKind::writer))
        ++file_number;
    uint64_t old_bytes = 0;
    for (const auto& [other_number, file_info] : file_map) old_bytes += file_info.size;
    AppendedRange range;
    try {
        range = write_to_locked_file(queue, queue_mutex, file_number, payloads, old_bytes == 0, may_defer_sync);
    } catch (const Error&) {
        // If the append could not be rolled back, leave the lock file to mark the last line as truncated.
        const os::File file = queue.directory().open_file(get_queue_file_name(file_number), os::OpenMode::read);
        if (!file || ends_with_newline(file, file.size())) remove_lock_file(queue, file_number);
        throw;
    }
    remove_lock_file(queue, file_number);
    const uint64_t new_bytes = old_bytes + range.size;
    if (new_bytes / drain_reserve_step_bytes > old_bytes / drain_reserve_step_bytes)
        grow_drain_reserve(queue, queue_mutex, new_bytes);
    return range;
}

void sync_appended_range(const QueueDirectory& queue, const AppendedRange& range) {
    try {
        if (range.unsynced_file) range.unsynced_file.sync();
    } catch (const Error& error) {
        if (try_erase_range(queue, range)) throw;
        throw_error(ErrorKind::io,
                    "{}; the entries could not be removed again, or a reader has taken them, so they may still run",
                    error.what());
    }
}

}  // namespace ctq::files
