#pragma once

#include <string>

#include "ctq/store.hpp"

// The rules for reader tickets that both stores share. A store loads and saves their data while it holds the queue's
// lock.

namespace ctq {

/// The numbers of tickets that no longer hold the queue but still affect commands. A method that returns `bool`
/// returns true if the store must save the object.
struct RetiredTickets {
    /// The maximum size of `empty_tickets`.
    static constexpr size_t max_empty_tickets = 256;

    /// Tickets that delivered no entry, oldest first. They block no reader, but can still be released.
    std::vector<int64_t> empty_tickets;
    /// Tickets whose lease has expired. The original holder may still run `release --remove`, which would delete a
    /// later holder's entries, so these numbers cannot be reused.
    std::vector<int64_t> expired_tickets;

    /// Throws `ErrorKind::held` if `ticket_number` is in `expired_tickets`.
    void check_not_expired(const std::string& queue, int64_t ticket_number) const;
    /// Records that a ticket has been detached from its process. Its number is in `empty_tickets` afterwards if and
    /// only if `has_entries` is false.
    bool record_detached(int64_t ticket_number, bool has_entries);
    /// Records the deletion of `ticket`, which has ended. Its number is retired if its lease expired.
    bool record_cleared(const Ticket& ticket);
    /// Removes `ticket_number` from `empty_tickets`, unless it is the number of `current_ticket`.
    bool release_empty_ticket(int64_t ticket_number, const std::optional<Ticket>& current_ticket);
    bool clear_expired_tickets();
};

/// Throws unless `ticket`, the queue's current ticket, has `ticket_number` and can be released.
void check_release(const std::string& queue, int64_t ticket_number, const std::optional<Ticket>& ticket, Time now);

/// True if `queue` has a pending entry that is not withheld, so that a reservation would not be empty.
bool has_deliverable_entry(QueueInspector& store, const std::string& queue);

}  // namespace ctq
