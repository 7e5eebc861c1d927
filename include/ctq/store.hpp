#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ctq/consumer.hpp"
#include "ctq/coordinator.hpp"
#include "ctq/queue_inspector.hpp"
#include "ctq/timings.hpp"
#include "ctq/transfer.hpp"

// A store has one interface for each kind of client. Any number of processes may use a store. An object is for one
// thread, and must outlive the objects that it returns. Every change is durable on return, and every failure is an
// `Error` that has lost nothing. Callers validate queue names.

namespace ctq {

/// For producers.
class QueueWriter {
public:
    virtual ~QueueWriter() = default;

    /// Returns the directory in which to spool a large payload so that the store can link its file instead of copying
    /// it, or "" if there is none.
    virtual std::string get_spool_directory(const std::string& /*queue*/) { return ""; }
    /// Creates the queue if necessary, and adds all of `payload`. Returns false, with nothing added, if more than
    /// `capacity` entries would be pending.
    virtual bool enqueue(const std::string& queue, const EnqueuePayload& payload, std::optional<uint64_t> capacity) = 0;
};

/// A reader's exclusive reservation of a queue under a process-scoped ticket. The destructor releases the ticket and
/// keeps the entries.
class Reservation {
public:
    virtual ~Reservation() = default;

    /// Visits the entries that were pending when the ticket was taken, and remembers those for which `visit` sets
    /// `is_delivered`. Call it once.
    virtual void scan_entries(const BlockVisitor& visit) = 0;
    /// Returns a descriptor that keeps the ticket alive in any process that inherits it.
    virtual int get_liveness_fd() const = 0;
    /// Durably passes the ticket to `holder`, which outlives this process. A ticket that delivered nothing stops
    /// holding the queue, and is only remembered for its release.
    virtual void detach_from_process(const LockHolder& holder) = 0;
    /// Records the delivered entries in the history, removes them durably, and releases the ticket.
    virtual void remove_delivered() = 0;
};

/// For readers that take a whole queue under a ticket.
class TicketService {
public:
    virtual ~TicketService() = default;

    /// Reserves an existing queue. Throws `ErrorKind::held` if it is held, or if `ticket.number` has expired before.
    virtual std::unique_ptr<Reservation> reserve_queue(const std::string& queue, const Ticket& ticket) = 0;
    /// Ends a detached ticket. Throws `ErrorKind::not_found` if `ticket` does not hold the queue, and `ErrorKind::held`
    /// if it is process-scoped.
    virtual void release_ticket(const std::string& queue, int64_t ticket, bool remove_entries) = 0;
    /// Cleans up ended tickets, expired ticket numbers and the locks of dead ctq processes. Entries are kept.
    virtual void release_abandoned_locks(const std::string& queue) = 0;
    /// Removes the locks that DSpace holds. Entries are kept.
    virtual void break_dspace_locks(const std::string& queue) = 0;
};

/// What `update_pending` does to one entry.
enum class PendingUpdate {
    none,
    cancel,
    cancel_after_run,  ///< sets `is_cancelled`; a consumer removes the entry once its command has ended
    make_due,
};
using UpdateSelector = std::function<PendingUpdate(const ScannedEntry&)>;

/// Reads `list`, writes the lines that stay to `keep` and encoded events to `record`, and returns entries to enqueue.
using ListRewriter = std::function<EnqueuePayload(const Source& list, const Sink& keep, const Sink& record)>;

/// For an administrator's commands.
class QueueAdministrator {
public:
    virtual ~QueueAdministrator() = default;

    /// Calls `select_update` for every entry, delayed ones first, while no worker can start one. Cancelled entries are
    /// recorded in the history before they are removed. `select_update` must return `none` for locked entries, and
    /// `none` or `cancel_after_run` for running ones. Throws `ErrorKind::held` if a reader other than a worker holds
    /// the queue.
    virtual void update_pending(const std::string& queue, const UpdateSelector& select_update) = 0;
    /// Rewrites the failed or the rejected list. The entries that `rewrite` returns are enqueued before any line leaves
    /// the list.
    virtual void rewrite_list(const std::string& queue, SideList list, const ListRewriter& rewrite) = 0;
    /// Makes the entries that `find_state_problems` reports as hidden pending again, in their original order. Returns
    /// their number.
    virtual uint64_t restore_hidden_entries(const std::string& /*queue*/) { return 0; }
    /// Appends encoded events to the history.
    virtual void record_events(const std::string& queue, std::string_view events) = 0;
    /// An unset `paused_until` resumes the queue.
    virtual void set_pause(const std::string& queue, std::optional<Time> paused_until) = 0;
    /// Deletes a queue with its history, unless `check_deletable` throws. No entry can be added between the check and
    /// the deletion. Throws `ErrorKind::held` if the queue is held.
    virtual void delete_queue(const std::string& queue, const std::function<void()>& check_deletable) = 0;
};

/// For workers.
class ConsumerFactory {
public:
    virtual ~ConsumerFactory() = default;

    virtual std::unique_ptr<QueueConsumer> make_consumer(const std::string& queue, const LockHolder& worker) = 0;
    /// Returns how much longer this process may run the commands of its claims without renewing their lease, or nothing
    /// if the store's claims never expire.
    virtual std::optional<Duration> get_lease_remaining() { return std::nullopt; }
};

/// All interfaces of a store, for the code that opens one. Other code takes only the interfaces that it calls.
class Store : public QueueInspector,
              public QueueWriter,
              public TicketService,
              public QueueAdministrator,
              public QueueTransfer,
              public Coordinator,
              public ConsumerFactory {};

/// What workers have recorded about one entry of a payload.
struct EntryProgress {
    /// The entry's index in the payload.
    uint64_t index = 0;
    JobState job_state;
    /// As in `ScannedEntry`.
    bool is_attached = false;
};

/// A store that can tell afterwards whether an enqueue took effect, so that a sender never adds a payload twice.
class ForwardTarget : public Store {
public:
    /// Adds `payload` with its `progress`, and stores `receipt` atomically.
    virtual void receive_entries(const std::string& queue, const EnqueuePayload& payload,
                                 std::span<const EntryProgress> progress, int64_t receipt) = 0;
    /// Waits for a concurrent `receive_entries` with the same `receipt`.
    virtual bool has_receipt(int64_t receipt) = 0;
    virtual void discard_receipt(int64_t receipt) = 0;
};

struct StoreOptions {
    TaskEffects effects;
    WarningHandler warn;
    Timings timings;
};

}  // namespace ctq
