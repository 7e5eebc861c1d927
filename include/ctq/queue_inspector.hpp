#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ctq/bytes.hpp"
#include "ctq/clock.hpp"
#include "ctq/error.hpp"
#include "ctq/history.hpp"
#include "ctq/holder.hpp"
#include "ctq/job.hpp"

namespace ctq {

/// Receives a queue's entries in order, one block per call. The entries are valid only during the call. Returns false
/// to stop the scan.
using BlockVisitor = std::function<bool(std::span<ScannedEntry>)>;

struct DspaceLock {
    std::string name;
    Time locked_at;
};

/// The process that holds a queue's mutex, for which all other changes wait.
struct MutexOwner {
    /// 0 if unknown.
    int64_t pid = 0;
    Time acquired_at;
    /// True if the process is stopped, as by Ctrl-Z, and so will not release the mutex by itself.
    bool is_stopped = false;
};

/// A queue's ticket, locks and pause. Loading it reads no entry.
struct QueueState {
    /// Also set for a ticket that has ended and has not been cleaned up yet.
    std::optional<Ticket> ticket;
    /// The numbers of tickets whose lease expired before they were released.
    std::vector<int64_t> expired_tickets;
    /// The names of lock files that dead ctq processes left.
    std::vector<std::string> abandoned_locks;
    std::vector<DspaceLock> dspace_locks;
    /// The paths of queue files that the queue's owner cannot write, so that its DSpace would lose an entry.
    std::vector<std::string> inaccessible_files;
    /// Unset or in the past if the queue is not paused.
    std::optional<Time> paused_until;
    /// Pending entries, if there are any, have been in the queue at least since this time.
    Time nonempty_since = infinite_future;
    std::optional<MutexOwner> mutex_owner;
};

/// A part of a queue's stored state that is missing or corrupt.
struct StateProblem {
    std::string description;
    std::string remedy;
};

/// A queue's side lists, each a series of lines. The values are stored.
enum class SideList {
    failed = 0,    ///< encoded events, as `history::FailedList` reads them
    rejected = 2,  ///< invalid lines, byte for byte
};

/// What an inspection reads of a queue. `history` includes the failed list.
enum class QueueParts { history, all };

/// Reports changes to queues without polling them.
class QueueWatcher {
public:
    static constexpr Duration max_poll_interval = 2s;

    virtual ~QueueWatcher() = default;
    /// Becomes readable when `poll_changed_queues` may return a name.
    virtual int descriptor() const = 0;
    /// Returns the queues that may have changed since the last call, without blocking. Call it at least every
    /// `max_poll_interval`, because a directory that is replaced or mounted over sends no event.
    virtual std::vector<std::string> poll_changed_queues() = 0;
};

/// Read-only access to a store. It needs only read permission, and blocks no other process. A queue that does not exist
/// reads as an empty one.
class QueueInspector : public virtual Clock {
public:
    /// Returns the directory or database for messages, without any password.
    virtual std::string describe_location() const = 0;
    /// Returns the names in sorted order.
    virtual std::vector<std::string> list_queues() = 0;
    /// Calls `inspect_queue` with each of `queues`. A store may read the `parts` of several queues ahead. The other
    /// methods then return the state from that time, so `inspect_queue` must not change the store or poll it.
    virtual void inspect_queues(const std::vector<std::string>& queues, QueueParts /*parts*/,
                                const std::function<void(const std::string&)>& inspect_queue) {
        for (const std::string& queue : queues) inspect_queue(queue);
    }
    virtual bool has_queue(const std::string& queue) = 0;
    virtual QueueState get_queue_state(const std::string& queue) = 0;
    /// Verifies the state that is neither pending entries nor history, such as the delayed entries and the pause.
    virtual std::vector<StateProblem> find_state_problems(const std::string& /*queue*/) { return {}; }

    /// Visits the entries that were pending at one time; those that leave the queue during the scan may be omitted.
    /// Passes invalid lines and DSpace's locks to `warn`, and returns the number of invalid lines.
    virtual uint64_t scan_pending(const std::string& queue, const BlockVisitor& visit, const WarningHandler& warn) = 0;
    /// Like `scan_pending`, and sets `ScannedEntry::enqueued_at`, which may cost a store additional reads.
    virtual uint64_t scan_pending_with_enqueue_times(const std::string& queue, const BlockVisitor& visit,
                                                     const WarningHandler& warn) {
        return scan_pending(queue, visit, warn);
    }
    /// Visits the delayed entries that are not due yet, earliest first. `scan_pending` visits those that are due.
    virtual void scan_delayed(const std::string& queue, const BlockVisitor& visit) = 0;
    /// Visits the delayed entries first, so that an entry that becomes due between the two scans is not missed.
    void scan_pending_and_delayed(const std::string& queue, const BlockVisitor& visit) {
        scan_delayed(queue, visit);
        scan_pending(queue, visit, ignore);
    }

    virtual Source read_list(const std::string& queue, SideList list) = 0;
    virtual std::unique_ptr<HistoryStorage> open_history(const std::string& queue) = 0;
    /// Watches `queues`, or all queues if it is empty.
    virtual std::unique_ptr<QueueWatcher> watch_queues(const std::vector<std::string>& queues) = 0;
};

}  // namespace ctq
