#pragma once

#include <memory>

#include "store/files/queue_directory.hpp"

// Reader tickets that one process acquires and another process may release.

namespace ctq::files {

/// Reserves `queue` for `ticket`. Throws if another ticket has reserved it.
std::unique_ptr<Reservation> make_reservation(QueueDirectory queue, const Ticket& ticket);

/// Ends the detached ticket `ticket_number`. If `should_remove`, its lines are recorded in the history and then
/// deleted.
void release_detached_ticket(const QueueDirectory& queue, int64_t ticket_number, bool should_remove);

}  // namespace ctq::files
