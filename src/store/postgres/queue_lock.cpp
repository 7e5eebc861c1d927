#include "store/postgres/queue_lock.hpp"

#include <cassert>

#include "store/postgres/statements.hpp"

namespace ctq::postgres {

QueueLock QueueLock::acquire(Connection& connection, int64_t queue_id) {
    assert(connection.is_in_transaction());
    connection.defer_statement(sql::lock_queue, {queue_id});
    return QueueLock(queue_id);
}

std::optional<QueueLock> QueueLock::try_acquire(Connection& connection, int64_t queue_id) {
    assert(connection.is_in_transaction());
    if (!connection.select_value<bool>(sql::try_lock_queue, {queue_id})) return std::nullopt;
    return QueueLock(queue_id);
}

}  // namespace ctq::postgres
