#include "store/files/history_writer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "os/system.hpp"
#include "queue/release_events.hpp"
#include "store/files/scan.hpp"
#include "store/files/side_files.hpp"

namespace ctq::files {
namespace {

/// Allows for partly filled blocks and for new files, such as the next log.
constexpr uint64_t block_overhead_bytes = uint64_t{16} * 1024;

/// Returns an estimate of what each of `jobs` adds to the history and to the failed list together.
uint64_t estimate_outcome_bytes(std::span<const Job> jobs) {
    constexpr uint64_t field_bytes = 256;
    // Twice the default limit on a command's output, which a batch stores once.
    constexpr uint64_t output_bytes = uint64_t{8} * 1024;
    uint64_t byte_count = output_bytes;
    for (const Job& job : jobs) byte_count += job.entry().line().size() + field_bytes;
    return 2 * byte_count / jobs.size();
}

}  // namespace

void HistoryWriter::reserve_outcome_space(std::span<const Job> jobs, uint64_t running_count) {
    const uint64_t byte_count = 4 * block_overhead_bytes + estimate_outcome_bytes(jobs) * (jobs.size() + running_count);
    if (reservation_.try_grow(byte_count)) return;
    reclaim_space();
    if (reservation_.try_grow(byte_count)) return;
    throw Error(ErrorKind::io,
                fmt::format("cannot reserve {} bytes in {} to record outcomes, so no task is started: {}; free some "
                            "disk space",
                            byte_count, queue_.state().path(), std::strerror(ENOSPC)),
                ENOSPC);
}

void HistoryWriter::reclaim_space() {
    release_drain_reserve(queue_);
    // Sealing needs space before it frees more.
    const uint64_t reserved_bytes = reservation_.size();
    reservation_.release();
    try {
        log_.seal_log_early();
    } catch (const Error& error) {
        if (!error.is_busy() && !error.is_out_of_space()) throw;
    }
    reservation_.try_grow(reserved_bytes);
}

void HistoryWriter::write_with_reservation(uint64_t byte_count, const std::function<void()>& write_records) {
    try {
        return write_records();
    } catch (const Error& error) {
        if (!error.is_out_of_space() || reservation_.size() == 0) throw;
    }
    const uint64_t reserved_bytes = reservation_.size();
    reservation_.release();
    write_records();
    // The rest is for the tasks that are still running.
    reservation_.try_grow(reserved_bytes - std::min(reserved_bytes, byte_count + block_overhead_bytes));
}

void HistoryWriter::record_events(const EncodedEvents& events, const TaskEffects& effects,
                                  history::FailedListWriter& failed_list_writer) {
    if (events.history.empty()) return;
    write_with_reservation(events.history.size() + events.failed.size(), [&] {
        update_failed_list(events, effects, failed_list_writer);
        append_events(events.history);
    });
}

void HistoryWriter::append_events(std::string_view events) {
    // The log must not use up the last free space, which sealing, the journal and the barrier log need.
    constexpr uint64_t check_interval_bytes = uint64_t{32} * 1024;
    unchecked_bytes_ += events.size();
    if (unchecked_bytes_ >= check_interval_bytes) {
        const uint64_t min_free_bytes = 4 * std::exchange(unchecked_bytes_, 0);
        if (queue_.state().file().get_free_bytes() < min_free_bytes) reclaim_space();
    }
    log_.append_events(events);
}

void HistoryWriter::update_failed_list(const EncodedEvents& events, const TaskEffects& effects,
                                       history::FailedListWriter& failed_list_writer) {
    const std::string records = failed_list_writer.select_records(
        events, effects, [&](uint64_t offset) { return read_list(queue_, SideList::failed, offset); },
        !is_failed_list_empty_);
    is_failed_list_empty_ = records.empty() && failed_list_writer.is_empty();
    if (records.empty()) return;
    std::optional<FailedListMutexGuard> own_mutex;
    const FailedListMutexGuard& mutex =
        failed_list_mutex_ != nullptr ? *failed_list_mutex_ : own_mutex.emplace(queue_.state().lock_failed_list());
    try {
        if (failed_list_writer.needs_compaction())
            rewrite_list_file(queue_, mutex, SideList::failed, history::FailedListWriter::make_compactor(effects));
    } catch (const Error& error) {
        // The list is valid without its compaction.
        if (!error.is_out_of_space()) throw;
    }
    append_to_list(queue_, mutex, SideList::failed, [&](const Sink& write_to_list) { write_to_list(records); });
}

void record_removal(const QueueDirectory& queue, const FailedListMutexGuard& failed_list_mutex, const Ticket& ticket,
                    std::string_view delivery_numbers) {
    if (!ReleaseEventWriter::has_events(ticket)) return;
    history::FailedListWriter failed_list_writer;
    HistoryWriter history_writer(queue, &failed_list_mutex);
    EncodedEvents events;
    const auto record_events = [&](std::string_view records) {
        events.history = records;
        history_writer.record_events(events, queue.options().effects, failed_list_writer);
    };
    ReleaseEventWriter event_writer(ticket, os::now(), delivery_numbers, record_events, queue.options().warn);
    QueueSnapshot snapshot = take_snapshot(queue);
    // Compaction removes no line of a stale reservation.
    if (snapshot.is_reservation_stale) return;
    history_writer.begin_action();
    uint64_t remaining_count = 0;
    // For each file, the index in `delivery_numbers` of its next reserved line.
    std::map<FileNumber, size_t> next_indexes;
    for (auto& [file_number, file] : snapshot.files) {
        next_indexes[file_number] = remaining_count;
        remaining_count += file.ticket_lines.size();
        file.scan_reserved_only = true;
    }
    const auto record_reserved_entries = [&](std::span<ScannedEntry> block) {
        auto file = snapshot.files.begin();
        auto next_index = next_indexes.begin();
        for (const ScannedEntry& scanned_entry : block) {
            if (file->first != get_file_number(scanned_entry.id)) {
                file = snapshot.files.find(get_file_number(scanned_entry.id));
                next_index = next_indexes.find(file->first);
            }
            if (!file->second.ticket_lines.contains(get_line_number(scanned_entry.id))) continue;
            event_writer.add_entry(scanned_entry.entry, next_index->second++);
            --remaining_count;
        }
        return remaining_count > 0;
    };
    scan_snapshot(snapshot, record_reserved_entries, [](auto&&...) {});
    event_writer.flush();
    history_writer.sync();
}

}  // namespace ctq::files
