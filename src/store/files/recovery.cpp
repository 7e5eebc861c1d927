#include "store/files/recovery.hpp"

#include <algorithm>

#include "coordination/lock_holder.hpp"
#include "store/files/compaction.hpp"
#include "store/files/delayed_entries.hpp"
#include "store/files/file_locks.hpp"
#include "store/files/replaced_files.hpp"
#include "store/files/side_files.hpp"
#include "store/files/writer.hpp"
#include "util/lines.hpp"

namespace ctq::files {
namespace {

/// Returns whether an unlocked, non-empty file follows a gap in the numbering, where DSpace's reader would never find
/// it.
bool has_lines_after_gap(const QueueFileMap& file_map) {
    return std::any_of(file_map.upper_bound(find_first_gap(file_map)), file_map.end(),
                       [](const auto& item) { return item.second.size > 0 && item.second.lock != LockKind::dspace; });
}

RecoveryResult recover_stale_state(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex) {
    QueueFileMap file_map = queue.list_files();
    for (const auto& [file_number, file_info] : file_map) {
        if (file_info.is_inaccessible) queue.repair_permissions(queue_mutex, file_number);
    }
    const Journal journal_header = read_journal_header(queue);
    const bool is_ticket_alive = journal_header.ticket && !has_ended(journal_header.ticket->state);

    const std::vector<FileNumber> stale_locks = find_stale_locks(file_map, is_ticket_alive, journal_header.lock_number);
    bool needs_compaction = journal_header.state != JournalState::clean || has_lines_after_gap(file_map);
    for (const FileNumber file_number : stale_locks) {
        if (file_map[file_number].lock == LockKind::writer) {
            clear_stale_writer_lock(queue, queue_mutex, file_number);
        } else if (is_ticket_alive) {
            queue.directory().remove_file(get_lock_file_name(file_number));
        } else {
            needs_compaction = true;
        }
    }
    if (!stale_locks.empty()) file_map = queue.list_files();

    if (is_ticket_alive) {
        // The ticket acquires lock0 as soon as that is free, and its own lock file is restored if it was deleted.
        for (const FileNumber file_number : {FileNumber{0}, journal_header.lock_number}) {
            if (file_map[file_number].lock == LockKind::none &&
                queue.try_create_lock(queue_mutex, file_number, LockKind::reader))
                file_map[file_number].lock = LockKind::reader;
        }
        return {std::move(file_map), journal_header.ticket, journal_header.lock_number};
    }
    if (!needs_compaction) return {std::move(file_map)};

    if (journal_header.ticket)
        update_retired_tickets(queue, queue_mutex, [&](RetiredTickets& retired_tickets) {
            return retired_tickets.record_cleared(*journal_header.ticket);
        });
    {
        FileLocks locks(queue, queue_mutex);
        compact_queue(
            queue, locks,
            {.journal_state = journal_header.state == JournalState::remove_pending ? JournalState::remove_pending
                                                                                   : JournalState::release_pending});
    }
    return {queue.list_files()};
}

}  // namespace

std::vector<FileNumber> find_stale_locks(const QueueFileMap& file_map, bool is_ticket_alive, FileNumber lock_number) {
    std::vector<FileNumber> stale_locks;
    for (const auto& [file_number, file_info] : file_map) {
        if (file_info.is_locked_by_ctq() &&
            !(is_ticket_alive && file_number <= lock_number && file_info.lock == LockKind::reader))
            stale_locks.push_back(file_number);
    }
    return stale_locks;
}

bool recover_unlocked_appends(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber min_number) {
    const std::vector<ReplacedFile> files = list_retained_links(queue);
    bool has_recovered_lines = false;
    for (const ReplacedFile& replaced_file : files) {
        if (replaced_file.status.size <= replaced_file.offset || is_queue_file(queue, replaced_file)) continue;
        const os::File file = queue.open_state_file(replaced_file.name);
        if (!file) continue;
        if (const uint64_t size = file.size(); !ends_with_newline(file, size) && !is_append_in_progress(file, size)) {
            repair_torn_write(queue, queue_mutex, queue.open_state_file(replaced_file.name, os::OpenMode::append),
                              false);
        }
        const uint64_t end_offset = file.find_last_line_end("\n", file.size());
        if (end_offset <= replaced_file.offset) continue;
        const auto copy_lines = [&](const Sink& sink) {
            copy_all(file.make_range_source(replaced_file.offset, end_offset), sink);
        };
        // As for any line that ctq did not enqueue, only the ticket field can give the enqueue time.
        const EnqueuePayload payload{.entry_count = 1, .write_lines = copy_lines, .has_submit_times = true};
        append_lines(queue, queue_mutex, queue.list_files(), min_number, {&payload, 1});
        advance_replaced_offset(queue, queue_mutex, replaced_file, end_offset);
        has_recovered_lines = true;
    }
    if (!files.empty()) discard_replaced_files(queue, queue_mutex);
    return has_recovered_lines;
}

void recover_dead_worker(const QueueDirectory& queue) {
    const Journal journal_header = read_journal_header(queue);
    const std::optional<Ticket>& ticket = journal_header.ticket;
    if (journal_header.state == JournalState::clean ||
        (ticket && (ticket->holder.kind != HolderKind::worker || !has_ended(ticket->state))))
        return;
    recover_queue(queue, queue.state().lock_queue());
}

RecoveryResult recover_queue(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex) {
    queue_mutex.assert_held(queue.state());
    RecoveryResult result = recover_stale_state(queue, queue_mutex);
    if (repair_after_reboot(queue, queue_mutex, result.file_map)) result.file_map = queue.list_files();
    const FileNumber min_number = result.get_min_writable_number();
    if (recover_unlocked_appends(queue, queue_mutex, min_number)) result.file_map = queue.list_files();
    if (enqueue_due_entries(queue, queue_mutex, min_number)) result.file_map = queue.list_files();
    return result;
}

}  // namespace ctq::files
