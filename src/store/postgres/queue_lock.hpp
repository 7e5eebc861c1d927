#pragma once

#include <optional>

#include "store/postgres/connection.hpp"

namespace ctq::postgres {

/// Proof that the current transaction holds a queue's advisory lock, which serializes changes to its journal, ticket,
/// side lists and history. Producers never need it. The server releases the lock at the end of the transaction, so a
/// `QueueLock` must not be used after that.
class QueueLock {
public:
    /// The next statement blocks until the lock is free. `connection` must be in a transaction.
    static QueueLock acquire(Connection& connection, int64_t queue_id);
    /// Returns nothing if another transaction holds the lock, so that a worker can serve its other queues meanwhile.
    /// `connection` must be in a transaction.
    static std::optional<QueueLock> try_acquire(Connection& connection, int64_t queue_id);

    int64_t queue_id() const { return queue_id_; }

private:
    explicit QueueLock(int64_t queue_id) : queue_id_(queue_id) {}

    int64_t queue_id_;
};

}  // namespace ctq::postgres
