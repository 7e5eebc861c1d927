#pragma once

#include "store/postgres/database.hpp"

// Compaction moves the journal's tombstones into the chunks, deletes the chunks that become empty, and replaces the
// journal's rows with a checkpoint. It is one transaction under the queue's lock, so it is atomic. It does not block
// producers.

namespace ctq::postgres {

/// `journal` must have replayed all rows since `lock` was acquired. `visit` is called for the pending entries at least
/// up to the id `min_last_id`; those for which it sets `is_delivered` are deleted too.
void compact_queue(Database& database, const QueueLock& lock, Journal& journal, int64_t min_last_id = 0,
                   const BlockVisitor& visit = nullptr);

/// Implements `QueueAdministrator::update_pending`. `history_lengths` is stored in the `cancelled` events.
void update_pending_entries(Database& database, const std::string& queue, const UpdateSelector& select_update,
                            const std::string& history_lengths);

}  // namespace ctq::postgres
