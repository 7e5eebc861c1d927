#pragma once

#include <memory>
#include <vector>

#include "store/postgres/database.hpp"

// A session is one worker's lease on its claims in one queue. Invariants:
//
// - An attempt is in the journal before its command starts. An outcome is added to the history by the statement that
//   releases its claim. These rows are committed asynchronously, and synced shortly afterwards.
// - Reaping an expired session deletes it and appends a journal row that releases its claims, in one transaction. The
//   worker cannot append before it has replayed that row, so it records no outcome after losing its claims.
// - Commands are terminated, by the watchdog if necessary, within one lease of the last renewal. A session is reaped
// only
//   after other clients have seen it unrenewed for a whole lease. Both are measured by steady clocks, so the next claim
//   of the entry never overlaps the commands, however a wall clock steps.
// - A server crash can lose the latest claims. After one, nothing is claimed until all earlier sessions have ended.
// - A restore loses claims too. After one, nothing is claimed until the earlier workers have disconnected, which they
// do
//   after terminating their commands, or until a lease has passed.

namespace ctq::postgres {

/// A row of `ctq.sessions`.
struct SessionRow {
    int64_t id = 0;
    int64_t queue_id = 0;
    LockHolder worker;
    Time expires_at;
    /// True if `expires_at` was in the future by the server's clock when the row was read. The clock may have
    /// stepped, so false does not prove that the worker's commands have ended.
    bool is_alive = false;
    Duration lease{};
    /// A lower bound on the time since the last renewal, from earlier observers.
    Duration unrenewed_for{};
    /// True if the worker lost its session through the database: by a restart, a restore or a broken connection.
    bool is_interrupted = false;
};

/// Returns the sessions of all queues, in descending order of `expires_at`. A corrupt `worker` throws if its session
/// belongs to `verified_queue_id`, and otherwise reads as an unknown worker.
std::vector<SessionRow> list_sessions(Database& database, int64_t verified_queue_id = 0);
/// Deletes the sessions that have gone unrenewed for a whole lease and releases their claims, except in queues that are
/// locked. The attempts of an interrupted session are refunded. Returns the remaining sessions.
std::vector<SessionRow> reap_expired_sessions(Database& database);
/// Waits until each session of `queue_id`, or of any queue if that is 0, that has expired by the server's clock is
/// renewed or reaped. That takes at most one lease.
void wait_for_expired_sessions(Database& database, int64_t queue_id = 0);
/// Sequences the due chunks of `queue_name`, and waits for its expired sessions. Call it outside a transaction.
void prepare_exclusive_read(Database& database, const std::string& queue_name);
/// Reaps expired sessions. Returns true if `journal` has a claim whose worker has lost its connection.
bool has_disconnected_claimant(Database& database, const Journal& journal);
/// Returns true while a worker from before a server crash or a restore may be running commands whose claims were lost.
bool may_have_lost_claims(Database& database);
inline constexpr std::string_view lost_claims_reason =
    "the database has crashed or was restored, and the earlier leases have not expired yet";

/// The worker's handle on its session.
class Session {
public:
    /// Throws `ErrorKind::held` if a ticket holds the queue. Returns null if another transaction holds the queue's
    /// lock, or if the queue `queue_id` has been deleted.
    static std::unique_ptr<Session> open(Database& database, const std::string& queue_name, int64_t queue_id,
                                         const LockHolder& worker);
    Session(Database& database, int64_t id) : database_(database), id_(id) {}
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;
    /// Executes no statement. Without a call of `close`, the session's row remains until its lease expires.
    ~Session() { database_.session_renewal_times.erase(id_); }

    int64_t id() const { return id_; }
    /// When a renewal is next due, by the server's clock.
    Time get_renewal_time() const;
    /// Extends the lease. Throws `ErrorKind::unavailable` if the session has been reaped.
    void renew_lease();
    /// Renews each session of this process that is due. A consumer with an error renews nothing itself, and the
    /// watchdog would terminate the commands of all queues when its lease ends.
    void renew_due_sessions();
    /// Deletes the session, which must have no claims. The synchronous commit also makes its journal rows durable.
    /// Throws `ErrorKind::contention` if another transaction has locked a row that this needs.
    void close(int64_t queue_id);

private:
    Database& database_;
    int64_t id_;
};

}  // namespace ctq::postgres
