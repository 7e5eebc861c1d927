#pragma once

#include <memory>
#include <span>

#include "store/postgres/database.hpp"

// Barriers are stored in two forms. A worker's claim on an entry, in the queue's journal, is also the barrier on its
// object. Every other barrier is a row of `ctq.holds`. The statement that creates either form checks the other under
// one advisory lock.

namespace ctq::postgres {

/// Returns the barriers that are held, except the claims in the queue `excluded_queue_id`. Read-only.
std::vector<Barrier> list_barriers(Database& database, int64_t excluded_queue_id = 0);
/// Reaps expired sessions, deletes the expired or dead rows of `ctq.holds` among `key_hashes`, and returns the
/// remaining ones.
std::vector<Barrier> delete_expired_barriers(Database& database, const Int64Array& key_hashes);

/// These two implement the functions of `Coordinator` that have the same names.
std::unique_ptr<BarrierGuard> acquire_barrier(Database& database, const BarrierKey& key, const LockHolder& holder);
bool release_barrier(Database& database, const BarrierKey& key);

/// Returns a guard for the objects of `jobs`, which the session has already claimed. It executes no statement unless
/// `extend_until` or `detach_from_process` is called, which adds rows to `ctq.holds` that outlast the claims.
std::unique_ptr<BarrierGuard> make_claim_guard(Database& database, int64_t session_id, const LockHolder& worker,
                                               std::span<const Job> jobs);

}  // namespace ctq::postgres
