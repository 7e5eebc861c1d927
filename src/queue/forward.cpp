#include "queue/forward.hpp"

#include "coordination/lock_holder.hpp"
#include "os/spool.hpp"
#include "os/system.hpp"
#include "queue/tickets.hpp"

namespace ctq {
namespace {

/// Releases a forward's ticket, and removes its entries from `source` if `target` has their receipt. The receipt is
/// discarded last, so that a crash in between cannot cause a second delivery.
void finish_forward(Store& source, ForwardTarget& target, const std::string& queue, int64_t ticket_number) {
    source.release_ticket(queue, ticket_number, target.has_receipt(ticket_number));
    target.discard_receipt(ticket_number);
}

}  // namespace

/// The ticket is durable and detached before `receive_entries`. After a crash it therefore identifies the entries that
/// were in transit, and the receipt shows whether they arrived.
uint64_t forward_queue(Store& source, ForwardTarget& target, const std::string& queue) {
    LockHolder holder = make_process_holder(HolderKind::forward, source.now());
    const auto forward_guard = source.acquire_barrier({queue, BarrierKey::Kind::forward}, holder);
    if (const auto stale_ticket = source.get_queue_state(queue).ticket;
        stale_ticket && stale_ticket->holder.kind == HolderKind::forward && !stale_ticket->holder.is_process_scoped) {
        finish_forward(source, target, queue, stale_ticket->number);
    }
    if (source.get_queue_state(queue).paused_until > source.now() || !has_deliverable_entry(source, queue)) return 0;

    // Several machines forward to the same queue, so a number derived from the time might not be unique.
    const auto ticket_number = static_cast<int64_t>(os::generate_random_number() >> 11);
    const auto reservation = source.reserve_queue(queue, {ticket_number, holder});
    os::Spool spool;
    std::vector<EntryProgress> progress;
    reservation->scan_entries([&](std::span<ScannedEntry> block) {
        for (ScannedEntry& scanned : block) {
            scanned.is_delivered = !scanned.is_withheld && !scanned.is_cancelled;
            if (!scanned.is_delivered) continue;
            if (scanned.job_state != nullptr || scanned.is_attached) {
                progress.push_back({spool.line_count(), scanned.job_state != nullptr ? *scanned.job_state : JobState(),
                                    scanned.is_attached});
            }
            spool.add_line(scanned.entry.line());
        }
        return true;
    });
    holder.is_process_scoped = false;
    reservation->detach_from_process(holder);
    target.receive_entries(queue, spool.make_payload(), progress, ticket_number);
    finish_forward(source, target, queue, ticket_number);
    return spool.line_count();
}

}  // namespace ctq
