#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "ctq/store.hpp"
#include "os/file.hpp"
#include "os/system.hpp"
#include "store/postgres/connection.hpp"
#include "store/postgres/journal.hpp"
#include "store/postgres/queue_lock.hpp"
#include "store/postgres/statements.hpp"

namespace ctq::postgres {

/// A row of `ctq.queues`.
struct QueueRow {
    /// 0 if the queue does not exist.
    int64_t id = 0;
    int64_t last_entry_id = 0;
    /// When entries last received ids: a queue that has pending entries has been non-empty at least since then.
    Time nonempty_since;
    Time paused_until;
};

/// What this process has seen of a session's lease.
struct LeaseObservation {
    /// Each renewal changes this value.
    Time expires_at;
    /// The last renewal was at this time or earlier.
    os::SteadyClock::time_point unrenewed_since;
};

/// A connection to the schema `ctq`, with the operations and caches that the parts of the store share.
///
/// An object is bound to one generation of the schema. After a restore, each statement that reads into a cache or
/// writes from one throws `ErrorKind::unavailable`, so that the caller discards all its state and connects again.
class Database : public Connection {
public:
    using LockedOperation = std::function<void(const QueueRow&, const QueueLock&)>;
    using Prefetcher = std::function<void(int64_t queue_id)>;

    /// Migrates an older schema, but does not create a missing one.
    Database(const std::string& url, StoreOptions options);

    const StoreOptions& options() const { return options_; }
    const Timings& timings() const { return options_.timings; }

    /// Read operations must check `has_schema` first, and write operations must call `create_schema`.
    bool has_schema() { return has_schema_ || find_schema(false); }
    void create_schema() {
        if (!has_schema_) find_schema(true);
    }

    /// Returns the time since this object found its generation of the schema.
    os::SteadyClock::duration get_generation_age() const { return os::SteadyClock::now() - schema_found_at_; }

    /// Returns the server's time at the last `synchronize_clock`, plus the steady-clock time that has elapsed since.
    PreciseTime get_precise_time() const {
        return server_time_ +
               std::chrono::duration_cast<PreciseTime::duration>(os::SteadyClock::now() - server_time_read_at_);
    }
    Time now() const { return std::chrono::floor<Duration>(get_precise_time()); }
    void synchronize_clock();

    StringList list_queues();
    QueueRow find_queue(const std::string& queue_name);
    /// Returns the id from the last `find_queue` if that found `queue_name`, so it may be of a queue that was deleted.
    int64_t get_likely_queue_id(const std::string& queue_name);
    /// Runs `operation` in an `insert_only` transaction, which it must commit. The queue is created if necessary, and
    /// cannot be deleted before the transaction ends. The queue's lock is not taken.
    void run_insert_transaction(const std::string& queue_name,
                                const std::function<void(const QueueRow&, Transaction&)>& operation);
    /// Runs `operation` in a transaction that holds the queue's lock, and commits when it returns. The queue is created
    /// if necessary, and cannot be deleted by others before the transaction ends. `prefetch_reads` may prefetch the
    /// first reads of `operation`, which then share the round trip of the lock.
    void update_queue(const std::string& queue_name, const LockedOperation& operation,
                      const Prefetcher& prefetch_reads = nullptr);
    /// Sends a notification to the queue's watchers. In a transaction, it is delivered at the commit.
    void notify_watchers(int64_t queue_id) { defer_statement(sql::notify_watchers, {queue_id}); }
    /// Returns the cached journal of `queue_id` after replaying its new rows. A consumer uses its own `JournalWriter`
    /// instead.
    Journal& load_journal(int64_t queue_id);
    void prefetch_journal(int64_t queue_id);

    /// Acquires a session-level advisory lock with a random id, and returns the id. The server releases the lock when
    /// the connection closes, so the lock proves that this process is alive.
    int64_t acquire_liveness_lock();
    void release_liveness_lock(int64_t lock_id) { execute(sql::release_liveness_lock, {lock_id}); }
    /// Returns a descriptor that keeps the connection, and so its liveness locks, open while any process inherits it.
    /// It gives no access to the connection.
    int get_keep_alive_descriptor();

    /// By session id, for each session of this process: when its last successful renewal was sent.
    std::map<int64_t, os::SteadyClock::time_point> session_renewal_times;
    /// By session id, for the sessions of all processes.
    std::map<int64_t, LeaseObservation> lease_observations;
    bool has_generation_lock = false;
    /// The ids of the queues whose corrupt journal has been reported.
    std::set<int64_t> reported_corrupt_queues;
    /// The ids of the queues whose current history log has reached `max_log_bytes`, for `seal_history`.
    std::set<int64_t> queues_to_seal;

private:
    bool find_schema(bool create_if_missing);
    void run_locking_transaction(const std::string& queue_name, const LockedOperation& operation,
                                 const Prefetcher& prefetch_reads);

    StoreOptions options_;
    bool has_schema_ = false;
    os::SteadyClock::time_point schema_found_at_;
    /// A name and its id, or 0.
    std::pair<std::string, int64_t> last_found_queue_;
    std::map<int64_t, Journal> journals_;
    os::File keep_alive_pipe_;
    PreciseTime server_time_;
    os::SteadyClock::time_point server_time_read_at_;
};

}  // namespace ctq::postgres
