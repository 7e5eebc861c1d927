#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ctq/coordinator.hpp"

namespace ctq {

/// A limit on the number of commands that run concurrently, across all workers of a store.
struct SlotPool {
    /// Such as "task vscan" or "server node1". It is stored as a part of barrier keys.
    std::string name;
    size_t size = 1;
};

struct UsedSlot {
    Time acquired_at;
    /// The `description` that was passed to `SlotSemaphore::try_acquire`: the task, the object and the queue.
    std::string description;
};

/// Returns the slots of `pool_name` among `barriers`, oldest first.
std::vector<UsedSlot> list_used_slots(const std::string& pool_name, std::span<const Barrier> barriers);

/// One worker's handle on a distributed counting semaphore for each `SlotPool`. Slot N of a pool is the barrier
/// "POOL|N", so it is released when its holder dies.
///
/// A worker that finds a pool full holds the waiter marker "waiting for POOL". A worker that keeps acquiring slots
/// tests that marker once a second, and yields for 200 ms if it is held, so that neither worker starves.
class SlotSemaphore {
public:
    SlotSemaphore(Coordinator& coordinator, LockHolder worker)
        : coordinator_(coordinator), worker_(std::move(worker)) {}

    /// Returns false if this worker holds all slots of `pool` or is waiting for it. Does not access the store.
    bool may_have_free_slot(const SlotPool& pool) const;
    /// Returns true from a failed `try_acquire` until `poll_full_pools` finds a free slot in `pool`.
    bool is_waiting_for(const SlotPool& pool) const;
    /// Returns null if `pool` is full or this worker yields. The guard releases the slot, and must not outlive this
    /// object.
    std::shared_ptr<BarrierGuard> try_acquire(const SlotPool& pool, const std::string& description);
    /// Checks the pools that this worker is waiting for. Returns the delay until the next call, which is 0 if one of
    /// them has a free slot.
    Duration poll_full_pools();

    struct BlockedPool {
        std::string pool;
        /// False if all its slots are held by commands whose worker has died.
        bool is_transient = true;
    };
    /// Returns a pool that this worker is waiting for, preferring a transient one.
    std::optional<BlockedPool> find_blocked_pool() const;

private:
    struct PoolState {
        size_t size = 1;
        std::set<size_t> owned_indexes;
        /// Set while this worker is waiting for the pool: when to look for a free slot again.
        std::optional<Time> retry_at;
        std::unique_ptr<BarrierGuard> waiter_marker;
        /// When to test for another worker's waiter marker. Unset until the first acquisition after a wait.
        std::optional<Time> yield_at;
        bool is_transient = true;
        /// When to recompute `is_transient`.
        std::optional<Time> orphan_check_at;
    };
    struct AcquiredSlot {
        size_t index = 0;
        /// Null if no slot was free.
        std::unique_ptr<BarrierGuard> guard;
    };

    std::unique_ptr<BarrierGuard> try_acquire_key(const std::string& key_name, const std::string& description);
    std::unique_ptr<BarrierGuard> try_acquire_waiter_marker(const std::string& pool_name);
    AcquiredSlot acquire_free_slot(const std::string& pool_name, const PoolState& pool_state,
                                   const std::string& description);

    Coordinator& coordinator_;
    LockHolder worker_;
    std::map<std::string, PoolState> pool_states_;
};

}  // namespace ctq
