#pragma once

#include <string>
#include <string_view>

#include "ctq/error.hpp"
#include "ctq/store.hpp"

// The rules and messages for tickets and barriers that both stores share.

namespace ctq {

/// Returns a process-scoped holder that describes the calling process, with `acquired_at` set to `now`.
LockHolder make_process_holder(HolderKind kind, Time now);

/// Returns the system time in microseconds, so that the number differs from those of earlier tickets of a queue.
int64_t generate_ticket_number();

/// Computes whether a ticket or barrier of `holder` is still in force at `now`. `is_liveness_lock_held` is used only if
/// `holder.is_process_scoped`.
HolderState evaluate_holder_state(const LockHolder& holder, Time now, bool is_liveness_lock_held);

/// Returns true if `barrier` is held by a live worker, or expires within a minute of `now`.
bool is_release_imminent(const Barrier& barrier, Time now);

/// Returns the delay before a worker retries an entry that `barrier` has blocked: half the barrier's age, between 2 ms
/// and 500 ms. An old barrier is less likely to be released soon.
Duration get_barrier_retry_delay(const Barrier& barrier, Time now);

/// Returns the stored form of `key`: a prefix for `key.kind`, then `key.name`. The prefix for an object is empty.
std::string encode_barrier_key(const BarrierKey& key);
BarrierKey decode_barrier_key(std::string_view encoded_key);

std::string_view to_string(HolderState state);

/// Returns "taken 3 days ago by ctq dequeue (...), with no owner": the age of the lock, its holder, and what ends it.
std::string describe_holder(const LockHolder& holder, HolderState state, Time now);

/// Returns "process 12 has held its mutex for 3 seconds, and is stopped", where "its" refers to a queue.
std::string describe_mutex_owner(const MutexOwner& mutex_owner, Time now);

/// Returns the action or command with which an administrator can free `queue` from `ticket`.
std::string describe_ticket_remedy(const std::string& queue, const Ticket& ticket);

Error make_queue_held_error(const std::string& queue, const Ticket& ticket, Time now);
/// Returns "paused for another 2 hours", or "paused until it is resumed" if `paused_until` is `infinite_future`.
std::string describe_pause(Time paused_until, Time now);
Error make_queue_paused_error(const std::string& queue, Time paused_until, Time now);
Error make_barrier_held_error(const Barrier& barrier, Time now);

}  // namespace ctq
