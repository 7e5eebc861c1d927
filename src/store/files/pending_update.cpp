#include "store/files/pending_update.hpp"

#include "coordination/lock_holder.hpp"
#include "history/audit_event_writer.hpp"
#include "os/system.hpp"
#include "store/files/delayed_entries.hpp"
#include "store/files/history_writer.hpp"
#include "store/files/journal.hpp"
#include "store/files/queue_reader_lock.hpp"
#include "store/files/recovery.hpp"
#include "store/files/scan.hpp"

namespace ctq::files {
namespace {

class PendingUpdater {
public:
    PendingUpdater(const QueueDirectory& queue, const UpdateSelector& decide_update, const std::string& history_lengths)
        : queue_(queue), decide_update_(decide_update) {
        cancel_event_writer_.track_order(queue.options().effects, history_lengths);
    }

    /// Updates the selected delayed entries and takes a snapshot, under the queue mutex. Returns false, with nothing
    /// changed, if no ticket reserves the queue. Unless `is_own_ticket`, the ticket must be a worker's.
    bool begin_update(bool is_own_ticket) {
        const QueueMutexGuard queue_mutex = queue_.state().lock_queue();
        const RecoveryResult recovery_result = recover_queue(queue_, queue_mutex);
        if (!recovery_result.ticket) return false;
        if (!is_own_ticket && recovery_result.ticket->holder.kind != HolderKind::worker)
            throw make_queue_held_error(queue_.name(), *recovery_result.ticket, os::now());
        update_delayed_entries(
            queue_, queue_mutex, [this](const ScannedEntry& scanned_entry) { return decide_and_record(scanned_entry); },
            [this] { sync_history(); });
        enqueue_due_entries(queue_, queue_mutex, recovery_result.get_min_writable_number());
        FileLocks locks(queue_, queue_mutex);
        locks.retain_through(recovery_result.lock_number);
        snapshot_ = take_locked_snapshot(queue_, locks);
        journal_ = queue_.open_state_file(journal_name, os::OpenMode::append);
        snapshot_.set_active_ticket(recovery_result.ticket);
        return true;
    }

    /// Scans the snapshot and appends the update records to the journal. The scan runs without the queue mutex, so it
    /// does not block writers.
    void finish_update() {
        apply_journal(snapshot_, parse_journal_or_warn(queue_, journal_.read_text()));
        // A new prefix record would validate the stale line states that precede it in the journal.
        if (snapshot_.has_stale_line_states)
            throw_error(ErrorKind::contention,
                        "cannot update queue {}: its files no longer match the journal's checksums; retry after the "
                        "worker has reloaded them",
                        quote(queue_.name()));
        const std::string update_records = build_update_records();
        if (update_records.empty()) return;
        sync_history();
        std::string records;
        for (const auto& [file_number, file] : snapshot_.files) {
            if (file.is_locked_by_dspace || file.size == 0) continue;
            // Line states are valid only if the lines that they refer to are durable too.
            file.file.sync();
            append_prefix_record(records, file_number, file.line_states.prefix);
        }
        records += update_records;

        const QueueMutexGuard queue_mutex = queue_.state().lock_queue();
        // Recovery replaces the journal if the worker has died during the scan. Records appended to the unlinked file
        // would be lost.
        if (journal_.get_status().link_count == 0) {
            throw_error(ErrorKind::contention,
                        "cannot update queue {}: its worker died during the update, so its entries are unchanged; run "
                        "the command again",
                        quote(queue_.name()));
        }
        // Allocate 32 KiB extra: these records consume the space that the worker preallocated for its running jobs.
        journal_.reserve(journal_.size(), records.size() + size_t{32} * 1024);
        journal_.write_at(0, records);
        journal_.sync();
    }

private:
    PendingUpdate decide_and_record(const ScannedEntry& scanned_entry) {
        const PendingUpdate update = decide_update_(scanned_entry);
        if (update == PendingUpdate::cancel) {
            cancel_event_writer_.record_action(scanned_entry);
        } else {
            cancel_event_writer_.add_retained(scanned_entry);
        }
        if (update == PendingUpdate::cancel_after_run) cancel_event_writer_.add_running(scanned_entry.entry);
        return update;
    }

    void sync_history() {
        cancel_event_writer_.flush();
        history_writer_.sync();
    }

    /// Scans the snapshot, and returns the journal records for the entries that are updated.
    std::string build_update_records() {
        std::vector<uint64_t> deleted_ids;
        std::vector<uint64_t> running_ids;
        std::string records;
        const auto visit_block = [&](std::span<ScannedEntry> block) {
            for (const ScannedEntry& scanned_entry : block) {
                const PendingUpdate update = decide_and_record(scanned_entry);
                if (update == PendingUpdate::cancel) deleted_ids.push_back(scanned_entry.id);
                if (update == PendingUpdate::cancel_after_run) running_ids.push_back(scanned_entry.id);
                if (update != PendingUpdate::make_due) continue;
                JobState job_state = *scanned_entry.job_state;
                job_state.retry_at.reset();
                records += encode_progress({scanned_entry.id}, job_state);
            }
            return true;
        };
        scan_and_report(queue_, snapshot_, visit_block, queue_.options().warn);
        return records + encode_cancellations(std::move(running_ids)) + encode_tombstones(std::move(deleted_ids));
    }

    const QueueDirectory& queue_;
    const UpdateSelector& decide_update_;
    HistoryWriter history_writer_{queue_};
    AuditEventWriter cancel_event_writer_{{Outcome::cancelled, os::now()},
                                          [this](std::string_view events) { history_writer_.append_events(events); }};
    QueueSnapshot snapshot_;
    os::File journal_;
};

}  // namespace

void update_pending_entries(const std::function<QueueDirectory()>& open_queue, const UpdateSelector& decide_update,
                            const std::string& history_lengths) {
    const QueueDirectory queue = open_queue();
    {
        const UpdateMutexGuard update_mutex = queue.state().lock_updates();
        PendingUpdater updater(queue, decide_update, history_lengths);
        std::optional<QueueReaderLock> reader_lock;
        while (!updater.begin_update(reader_lock.has_value())) {
            try {
                reader_lock.emplace(
                    open_queue(), Ticket{generate_ticket_number(), make_process_holder(HolderKind::cancel, os::now())});
            } catch (const Error& error) {
                // A worker may have reserved the queue since `begin_update`; the next iteration uses its journal.
                if (!error.is_busy() || !read_journal_header(queue).ticket) throw;
            }
        }
        updater.finish_update();
        if (reader_lock) reader_lock->release_ticket(JournalState::remove_pending);
    }
    // Link and unlink `.ctq/amended` to send an inotify event to watching workers.
    queue.state().link_file("format", queue.state(), update_signal_name);
    queue.state().remove_file(update_signal_name);
}

}  // namespace ctq::files
