#pragma once

#include <memory>
#include <string>

#include "store/postgres/database.hpp"

// The PostgreSQL store's claim protocol. The backend replays the queue's journal and caches the head of the queue. Any
// number of workers can share a queue:
//
// - A claim is one journal row, which also carries the outcomes since the worker's last row. If another worker has
//   appended a row first, the backend replays that row and selects again.
// - The same statement checks the claim's objects against the barriers, and against the claims in other queues.
// - A fence and an entry that is no fence are never claimed at the same time.
//
// After a kill, the jobs that were running run again; after a crash of the server, so do those that finished in its
// last 500 ms.

namespace ctq::postgres {

std::unique_ptr<QueueConsumer> make_consumer(Database& database, const std::string& queue_name,
                                             const LockHolder& worker);

}  // namespace ctq::postgres
