#include "store/postgres/tickets.hpp"

#include <algorithm>

#include "coordination/lock_holder.hpp"
#include "history/failed_list.hpp"
#include "queue/release_events.hpp"
#include "store/postgres/compaction.hpp"
#include "store/postgres/corruption.hpp"
#include "store/postgres/entry_scanner.hpp"
#include "store/postgres/history_tables.hpp"
#include "store/postgres/session.hpp"
#include "util/record.hpp"

namespace ctq::postgres {
namespace {

void delete_ticket(Database& database, const QueueLock& lock) {
    database.defer_statement(sql::delete_ticket, {lock.queue_id()});
    database.notify_watchers(lock.queue_id());
}

/// Deletes the entries in the id ranges that are stored with `ticket`, and records their release in the history.
void remove_reserved_entries(Database& database, const QueueLock& lock, const Ticket& ticket) {
    const int64_t queue_id = lock.queue_id();
    database.prefetch_result(sql::select_delivery_numbers, {queue_id});
    database.prefetch_journal(queue_id);
    const auto ranges = database.select_rows<int64_t, int64_t>(sql::select_ticket_ranges, {queue_id});
    if (ranges.empty()) return;
    history::FailedListWriter failed_list_writer;
    const auto read_failed_list = [&](uint64_t offset) {
        return read_list(database, queue_id, SideList::failed, offset);
    };
    const auto record_events = [&](std::string_view events) {
        append_to_list(
            database, queue_id, SideList::failed,
            failed_list_writer.select_records({std::string(events)}, database.options().effects, read_failed_list));
        append_to_history(database, queue_id, events);
    };
    const auto number_rows = database.select_rows<std::string_view>(sql::select_delivery_numbers, {queue_id});
    ReleaseEventWriter event_writer(ticket, database.now(), std::get<0>(number_rows.at(0)), record_events,
                                    database.options().warn);
    size_t next_index = 0;
    auto range = ranges.begin();
    compact_queue(database, lock, database.load_journal(queue_id), std::get<1>(ranges.back()),
                  [&](std::span<ScannedEntry> block) {
                      for (ScannedEntry& scanned : block) {
                          const auto id = static_cast<int64_t>(scanned.id);
                          range = std::find_if(range, ranges.end(),
                                               [&](const auto& bounds) { return std::get<1>(bounds) >= id; });
                          scanned.is_delivered = range != ranges.end() && id >= std::get<0>(*range);
                          if (scanned.is_delivered && ReleaseEventWriter::has_events(ticket))
                              event_writer.add_entry(scanned.entry, next_index++);
                      }
                      return true;
                  });
    event_writer.flush();
}

class PostgresReservation final : public Reservation {
public:
    PostgresReservation(Database& database, const std::string& queue_name, const Ticket& ticket)
        : database_(database), queue_name_(queue_name), ticket_(ticket) {
        prepare_exclusive_read(database, queue_name);
        const auto insert_ticket = [&](const QueueRow& queue, const QueueLock& lock) {
            queue_ = queue;
            check_queue_not_held(database, lock, queue_name);
            read_retired_tickets(database, queue.id).check_not_expired(queue_name, ticket.number);
            lock_id_ = database.acquire_liveness_lock();
            database.defer_statement(sql::insert_ticket,
                                     {queue.id, ticket.number, encode_record(ticket.holder), lock_id_});
            // No entry changes while the ticket holds the queue.
            journal_ = database.load_journal(queue.id);
        };
        database.update_queue(queue_name, insert_ticket, [&](int64_t queue_id) {
            prefetch_ticket_state(database, queue_id);
            database.prefetch_journal(queue_id);
        });
    }
    PostgresReservation(const PostgresReservation&) = delete;
    PostgresReservation& operator=(const PostgresReservation&) = delete;
    ~PostgresReservation() override {
        try {
            if (!is_finished_)
                finish_reservation(ticket_.holder, [&](const QueueLock& lock) { delete_ticket(database_, lock); });
            // A detached ticket does not depend on the lock, which ends with the connection.
            if (needs_liveness_lock_) database_.release_liveness_lock(lock_id_);
        } catch (const std::exception& error) {
            database_.options().warn(error.what());
        }
    }

    void scan_entries(const BlockVisitor& visit) override {
        bool is_in_range = false;
        for (EntryScanner scanner(database_, journal_); scanner.read_next_chunk(queue_.last_entry_id);) {
            visit(scanner.entries());
            for (const ScannedEntry& scanned : scanner.entries()) {
                const auto id = static_cast<int64_t>(scanned.id);
                if (scanned.is_delivered && is_in_range) {
                    range_last_ids_.back() = id;
                } else if (scanned.is_delivered) {
                    range_first_ids_.push_back(id);
                    range_last_ids_.push_back(id);
                }
                if (scanned.is_delivered) delivery_numbers_.add_number(0, scanned.delivery_number);
                is_in_range = scanned.is_delivered;
            }
        }
    }

    int get_liveness_fd() const override { return database_.get_keep_alive_descriptor(); }

    void detach_from_process(const LockHolder& holder) override {
        finish_reservation(holder, [&](const QueueLock& lock) {
            update_retired_tickets(database_, lock, [&](RetiredTickets& retired) {
                return retired.record_detached(ticket_.number, !range_first_ids_.empty());
            });
            if (range_first_ids_.empty()) delete_ticket(database_, lock);
        });
    }

    void remove_delivered() override {
        finish_reservation(ticket_.holder, [&](const QueueLock& lock) {
            remove_reserved_entries(database_, lock, ticket_);
            delete_ticket(database_, lock);
        });
    }

private:
    /// Stores `holder` and the delivered id ranges in the ticket's row and calls `finalize`, in one transaction. Throws
    /// if the ticket no longer holds the queue.
    void finish_reservation(const LockHolder& holder, const std::function<void(const QueueLock&)>& finalize) {
        is_finished_ = true;
        const auto update_ticket = [&](const QueueRow& /*queue*/, const QueueLock& lock) {
            if (database_.execute(sql::select_own_ticket, {queue_.id, lock_id_}).row_count() == 0)
                check_release(queue_name_, ticket_.number, std::nullopt, database_.now());
            database_.defer_statement(sql::update_ticket, {queue_.id, lock_id_, encode_record(holder), range_first_ids_,
                                                           range_last_ids_, delivery_numbers_.encode_numbers()});
            finalize(lock);
        };
        database_.update_queue(queue_name_, update_ticket, [&](int64_t queue_id) {
            database_.prefetch_result(sql::select_own_ticket, {queue_.id, lock_id_});
            database_.prefetch_result(sql::select_retired_tickets, {queue_id});
        });
        needs_liveness_lock_ = holder.is_process_scoped;
    }

    Database& database_;
    std::string queue_name_;
    Ticket ticket_;
    QueueRow queue_;
    Journal journal_{0};
    int64_t lock_id_ = 0;
    bool needs_liveness_lock_ = true;
    /// Parallel arrays: the inclusive id ranges of the delivered entries, in ascending order.
    Int64Array range_first_ids_;
    Int64Array range_last_ids_;
    DeliveryNumberEncoder delivery_numbers_;
    bool is_finished_ = false;
};

}  // namespace

void prefetch_ticket_state(Database& database, int64_t queue_id) {
    database.prefetch_result(sql::select_ticket, {queue_id});
    database.prefetch_result(sql::select_sessions);
    database.prefetch_result(sql::select_retired_tickets, {queue_id});
}

RetiredTickets read_retired_tickets(Database& database, int64_t queue_id) {
    RetiredTickets retired;
    for (const auto& [ticket_number, is_expired] :
         database.select_rows<int64_t, bool>(sql::select_retired_tickets, {queue_id})) {
        std::vector<int64_t>& numbers = is_expired ? retired.expired_tickets : retired.empty_tickets;
        numbers.push_back(ticket_number);
    }
    return retired;
}

bool update_retired_tickets(Database& database, const QueueLock& lock,
                            const std::function<bool(RetiredTickets&)>& update) {
    RetiredTickets retired = read_retired_tickets(database, lock.queue_id());
    if (!update(retired)) return false;
    database.defer_statement(sql::delete_retired_tickets, {lock.queue_id()});
    database.defer_statement(sql::insert_retired_tickets,
                             {lock.queue_id(), retired.empty_tickets, retired.expired_tickets});
    return true;
}

std::optional<Ticket> find_ticket(Database& database, int64_t queue_id) {
    const auto rows = database.select_rows<int64_t, std::string_view, bool, Time>(sql::select_ticket, {queue_id});
    if (rows.empty()) return std::nullopt;
    const auto& [ticket_number, record, is_liveness_lock_held, now] = rows.front();
    try {
        const LockHolder holder = RecordReader(record).read_holder();
        return Ticket{ticket_number, holder, evaluate_holder_state(holder, now, is_liveness_lock_held)};
    } catch (const CorruptionError& error) {
        throw error.add_location(describe_row_location(database, "ctq.tickets", queue_id, ticket_number));
    }
}

std::optional<Ticket> find_worker_ticket(Database& database, int64_t queue_id) {
    for (const SessionRow& session : list_sessions(database)) {
        if (session.queue_id == queue_id)
            return Ticket{session.id, session.worker, session.is_alive ? HolderState::running : HolderState::dead};
    }
    return std::nullopt;
}

std::optional<Ticket> find_live_ticket(Database& database, const QueueLock& lock) {
    auto ticket = find_ticket(database, lock.queue_id());
    if (!ticket || !has_ended(ticket->state)) return ticket;
    update_retired_tickets(database, lock, [&](RetiredTickets& retired) { return retired.record_cleared(*ticket); });
    delete_ticket(database, lock);
    return std::nullopt;
}

void check_queue_not_held(Database& database, const QueueLock& lock, const std::string& queue_name) {
    std::optional<Ticket> ticket = find_live_ticket(database, lock);
    if (!ticket) ticket = find_worker_ticket(database, lock.queue_id());
    if (ticket) throw make_queue_held_error(queue_name, *ticket, database.now());
}

std::unique_ptr<Reservation> reserve_queue(Database& database, const std::string& queue_name, const Ticket& ticket) {
    return std::make_unique<PostgresReservation>(database, queue_name, ticket);
}

void release_ticket(Database& database, const std::string& queue_name, int64_t ticket_number, bool remove_entries) {
    const auto end_ticket = [&](const QueueRow& queue, const QueueLock& lock) {
        const auto ticket = find_ticket(database, queue.id);
        if (update_retired_tickets(database, lock, [&](RetiredTickets& retired) {
                return retired.release_empty_ticket(ticket_number, ticket);
            }))
            return;
        check_release(queue_name, ticket_number, ticket ? ticket : find_worker_ticket(database, queue.id),
                      database.now());
        if (remove_entries && ticket) remove_reserved_entries(database, lock, *ticket);
        delete_ticket(database, lock);
    };
    database.update_queue(queue_name, end_ticket, [&](int64_t queue_id) { prefetch_ticket_state(database, queue_id); });
}

}  // namespace ctq::postgres
