#pragma once

#include <span>
#include <string>

#include "store/postgres/database.hpp"

namespace ctq::postgres {

/// Returns the ids of the unsequenced chunks that are not due yet if `are_delayed`, and otherwise of those that are
/// due.
Int64Array list_unsequenced_chunks(Database& database, int64_t queue_id, bool are_delayed);

/// Prefetches from one snapshot what the store's inspection methods first read of each of `queue_names`: its state, its
/// lists, its first entries and its latest history. It takes three round trips, and needs a read-only `PrefetchScope`.
void prefetch_queues(Database& database, std::span<const std::string> queue_names, QueueParts parts);

}  // namespace ctq::postgres
