#pragma once

#include <memory>

#include "queue/tickets.hpp"
#include "store/postgres/database.hpp"

namespace ctq::postgres {

/// Prefetches what `find_ticket`, `find_worker_ticket` and `read_retired_tickets` read.
void prefetch_ticket_state(Database& database, int64_t queue_id);
/// Returns the queue's ticket with its current `HolderState`, even if it has ended. Read-only.
std::optional<Ticket> find_ticket(Database& database, int64_t queue_id);
/// Returns the queue's most recently renewed session as a `Ticket`, for status output and error messages.
std::optional<Ticket> find_worker_ticket(Database& database, int64_t queue_id);
/// Returns the queue's ticket unless it has ended. A ticket that has ended is deleted; its entries stay.
std::optional<Ticket> find_live_ticket(Database& database, const QueueLock& lock);
/// Throws `ErrorKind::held` if the queue has a live ticket or a worker session.
void check_queue_not_held(Database& database, const QueueLock& lock, const std::string& queue_name);

RetiredTickets read_retired_tickets(Database& database, int64_t queue_id);
/// Calls `update`, and stores the result if it returns true. Returns what `update` returns.
bool update_retired_tickets(Database& database, const QueueLock& lock,
                            const std::function<bool(RetiredTickets&)>& update);

/// These two implement the functions of `TicketService` that have the same names.
std::unique_ptr<Reservation> reserve_queue(Database& database, const std::string& queue_name, const Ticket& ticket);
void release_ticket(Database& database, const std::string& queue_name, int64_t ticket_number, bool remove_entries);

}  // namespace ctq::postgres
