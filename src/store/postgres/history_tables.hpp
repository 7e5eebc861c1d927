#pragma once

#include <memory>

#include "history/failed_list.hpp"
#include "store/postgres/database.hpp"

// The side lists and the history of a queue. The functions that write them must be called in a transaction that holds
// the queue's lock.

namespace ctq::postgres {

void prefetch_history_index(Connection& connection, int64_t queue_id);
/// Prefetches the history's size, its last segment and the metadata of the one before. It reads the index.
void prefetch_recent_history(Connection& connection, int64_t queue_id);
void prefetch_list(Connection& connection, int64_t queue_id, SideList list);

/// Returns the bytes of `list` from `offset` on. The source is empty if `queue_id` is 0.
Source read_list(Database& database, int64_t queue_id, SideList list, uint64_t offset = 0);
/// Replaces `list` with the lines that `rewrite` keeps, and returns the entries that `rewrite` returns.
EnqueuePayload rewrite_list(Database& database, int64_t queue_id, SideList list, const ListRewriter& rewrite);

void append_to_list(Database& database, int64_t queue_id, SideList list, std::string_view records);
/// Does not update the failed list: for `events` that affect it, the caller must also call `append_to_list`.
void append_to_history(Database& database, int64_t queue_id, std::string_view events);

/// Closes and seals the full logs of `database.queues_to_seal`. Call it outside a transaction.
void seal_history(Database& database);

/// Converts the segments that schemas 1 and 2 wrote, and sets the heads. Call it in the transaction of the migration.
void migrate_histories(Connection& connection);

std::unique_ptr<HistoryStorage> open_history(Database& database, int64_t queue_id);

}  // namespace ctq::postgres
