#include "store/files/reservation.hpp"

#include "coordination/lock_holder.hpp"
#include "os/system.hpp"
#include "queue/release_events.hpp"
#include "store/files/history_writer.hpp"
#include "store/files/queue_reader_lock.hpp"
#include "store/files/recovery.hpp"
#include "store/files/scan.hpp"
#include "store/files/side_files.hpp"

namespace ctq::files {
namespace {

/// Holds the delivery numbers of the detached ticket, if it has delivered duplicates. Each ticket replaces or removes
/// the file before it is detached, so the file of an expired ticket is never read.
constexpr const char* delivery_numbers_name = "delivered";

class FileReservation final : public Reservation {
public:
    FileReservation(QueueDirectory queue, const Ticket& ticket) : reader_lock_(std::move(queue), ticket) {}

    void scan_entries(const BlockVisitor& visit_block) override {
        QueueSnapshot& snapshot = reader_lock_.snapshot();
        const auto reserve_delivered_lines = [&](std::span<ScannedEntry> block) {
            visit_block(block);
            auto file = snapshot.files.begin();
            for (const ScannedEntry& scanned_entry : block) {
                if (!scanned_entry.is_delivered || scanned_entry.is_locked) continue;
                if (file->first != get_file_number(scanned_entry.id))
                    file = snapshot.files.find(get_file_number(scanned_entry.id));
                file->second.line_states.reserved_lines.insert(get_line_number(scanned_entry.id));
                delivery_numbers_.add_number(file->first, scanned_entry.delivery_number);
                has_reserved_lines_ = true;
            }
            return true;
        };
        scan_and_report(reader_lock_.queue(), snapshot, reserve_delivered_lines, reader_lock_.queue().options().warn);
    }

    int get_liveness_fd() const override { return reader_lock_.get_liveness_fd(); }

    void detach_from_process(const LockHolder& holder) override {
        if (!has_reserved_lines_) remove_delivered();
        record_ticket_number();
        if (!has_reserved_lines_) return;
        save_delivery_numbers();
        reader_lock_.save_ticket(holder);
    }

    void remove_delivered() override {
        reader_lock_.save_ticket(reader_lock_.holder());
        if (has_reserved_lines_) {
            const FailedListMutexGuard failed_list_mutex = reader_lock_.queue().state().lock_failed_list();
            record_removal(reader_lock_.queue(), failed_list_mutex,
                           {reader_lock_.ticket_number(), reader_lock_.holder()}, delivery_numbers_.encode_numbers());
        }
        reader_lock_.release_ticket(JournalState::remove_pending);
    }

private:
    void record_ticket_number() const {
        const QueueDirectory& queue = reader_lock_.queue();
        const QueueMutexGuard queue_mutex = queue.state().lock_queue();
        update_retired_tickets(queue, queue_mutex, [&](RetiredTickets& retired_tickets) {
            return retired_tickets.record_detached(reader_lock_.ticket_number(), has_reserved_lines_);
        });
    }

    /// The removal of an older file becomes durable with `save_ticket`, which syncs the same directory.
    void save_delivery_numbers() const {
        const QueueDirectory& queue = reader_lock_.queue();
        const std::string encoded_numbers = delivery_numbers_.encode_numbers();
        const QueueMutexGuard queue_mutex = queue.state().lock_queue();
        queue.state().remove_file(delivery_numbers_name);
        if (encoded_numbers.empty()) return;
        try {
            os::write_file_atomically(queue.state(), delivery_numbers_name, encoded_numbers);
        } catch (const Error& error) {
            // A release frees disk space, so a full disk must not prevent the ticket.
            if (!error.is_out_of_space()) throw;
            queue.options().warn(fmt::format("{}; the ticket's duplicates will be recorded as released", error.what()));
        }
    }

    QueueReaderLock reader_lock_;
    DeliveryNumberEncoder delivery_numbers_;
    bool has_reserved_lines_ = false;
};

}  // namespace

std::unique_ptr<Reservation> make_reservation(QueueDirectory queue, const Ticket& ticket) {
    return std::make_unique<FileReservation>(std::move(queue), ticket);
}

void release_detached_ticket(const QueueDirectory& queue, int64_t ticket_number, bool should_remove) {
    std::optional<FailedListMutexGuard> failed_list_mutex;
    if (should_remove) failed_list_mutex.emplace(queue.state().lock_failed_list());
    const QueueMutexGuard queue_mutex = queue.state().lock_queue();
    const Journal journal_header = read_journal_header(queue);
    if (update_retired_tickets(queue, queue_mutex, [&](RetiredTickets& retired_tickets) {
            return retired_tickets.release_empty_ticket(ticket_number, journal_header.ticket);
        }))
        return;
    check_release(queue.name(), ticket_number, journal_header.ticket, os::now());
    if (should_remove && journal_header.ticket) {
        const os::File numbers_file = queue.open_state_file(delivery_numbers_name);
        record_removal(queue, *failed_list_mutex, *journal_header.ticket, numbers_file ? numbers_file.read_text() : "");
    }

    {
        FileLocks locks(queue, queue_mutex);
        // If compaction throws, the ticket stays valid and must keep its lock files.
        locks.retain_through(journal_header.lock_number);
        compact_queue(queue, locks,
                      {.journal_state = should_remove ? JournalState::remove_pending : JournalState::release_pending,
                       .must_succeed = should_remove});
        locks.retain_none();
    }
    queue.state().remove_file(delivery_numbers_name);
    recover_unlocked_appends(queue, queue_mutex, 0);
}

}  // namespace ctq::files
