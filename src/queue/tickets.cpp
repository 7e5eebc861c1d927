#include "queue/tickets.hpp"

#include <algorithm>
#include <utility>

#include "coordination/lock_holder.hpp"
#include "util/text.hpp"

namespace ctq {

void RetiredTickets::check_not_expired(const std::string& queue, int64_t ticket_number) const {
    if (!std::ranges::contains(expired_tickets, ticket_number)) return;
    throw_error(
        ErrorKind::held,
        "cannot reserve queue {} with ticket {}: a lease with that number has expired, and its holder may still "
        "release it; use another number, or run: ctq release {} --stuck",
        quote(queue), ticket_number, quote_for_shell(queue));
}

bool RetiredTickets::record_detached(int64_t ticket_number, bool has_entries) {
    const bool was_empty = std::erase(empty_tickets, ticket_number) > 0;
    if (has_entries) return was_empty;
    empty_tickets.push_back(ticket_number);
    if (empty_tickets.size() > max_empty_tickets) empty_tickets.erase(empty_tickets.begin());
    return !was_empty;
}

bool RetiredTickets::record_cleared(const Ticket& ticket) {
    if (ticket.state != HolderState::expired) return false;
    std::erase(empty_tickets, ticket.number);
    std::erase(expired_tickets, ticket.number);
    expired_tickets.push_back(ticket.number);
    return true;
}

bool RetiredTickets::release_empty_ticket(int64_t ticket_number, const std::optional<Ticket>& current_ticket) {
    return (!current_ticket || current_ticket->number != ticket_number) && std::erase(empty_tickets, ticket_number) > 0;
}

bool RetiredTickets::clear_expired_tickets() {
    return !std::exchange(expired_tickets, {}).empty();
}

void check_release(const std::string& queue, int64_t ticket_number, const std::optional<Ticket>& ticket, Time now) {
    const std::string error_prefix = fmt::format("cannot release ticket {} of queue {}", ticket_number, quote(queue));
    if (!ticket)
        throw_error(ErrorKind::not_found,
                    "{}: no ticket holds the queue, so this one has ended or never existed; nothing was changed",
                    error_prefix);
    if (ticket->number != ticket_number) {
        throw_error(ErrorKind::not_found, "{}: the queue's ticket is {}; nothing was changed", error_prefix,
                    ticket->number);
    }
    const std::string holder_description = describe_holder(ticket->holder, ticket->state, now);
    if (has_ended(ticket->state))
        throw_error(ErrorKind::not_found, "{}: it was {}; its entries will be delivered again", error_prefix,
                    holder_description);
    if (is_running(ticket->state))
        throw_error(ErrorKind::held, "{}: it was {}; {}", error_prefix, holder_description,
                    describe_ticket_remedy(queue, *ticket));
}

bool has_deliverable_entry(QueueInspector& store, const std::string& queue) {
    bool is_found = false;
    const auto search_block = [&](std::span<ScannedEntry> block) {
        is_found = std::ranges::any_of(block, [](const ScannedEntry& scanned) { return !scanned.is_withheld; });
        return !is_found;
    };
    store.scan_pending(queue, search_block, ignore);
    return is_found;
}

}  // namespace ctq
