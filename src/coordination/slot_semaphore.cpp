#include "coordination/slot_semaphore.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "ctq/error.hpp"

namespace ctq {
namespace {

constexpr Duration slot_retry_interval = 100ms;
constexpr Duration yield_check_interval = 1s;
constexpr Duration orphan_check_interval = 1s;

bool is_pool_slot(const std::string& pool_name, const BarrierKey& key) {
    return key.kind == BarrierKey::Kind::slot && key.name.starts_with(pool_name + "|");
}

/// Returns true if `pool_name` has used slots, and all belong to commands whose worker has died.
bool has_only_orphans(const std::string& pool_name, std::span<const Barrier> barriers) {
    std::set<HolderState> holder_states;
    for (const auto& [key, holder, state] : barriers) {
        if (is_pool_slot(pool_name, key)) holder_states.insert(state);
    }
    return holder_states == std::set{HolderState::orphaned};
}

}  // namespace

std::vector<UsedSlot> list_used_slots(const std::string& pool_name, std::span<const Barrier> barriers) {
    std::vector<UsedSlot> used_slots;
    for (const auto& [key, holder, state] : barriers) {
        if (is_pool_slot(pool_name, key)) used_slots.push_back({holder.acquired_at, holder.description});
    }
    std::ranges::sort(used_slots, {}, &UsedSlot::acquired_at);
    return used_slots;
}

bool SlotSemaphore::may_have_free_slot(const SlotPool& pool) const {
    const auto match = pool_states_.find(pool.name);
    return match == pool_states_.end() || (match->second.owned_indexes.size() < pool.size && !match->second.retry_at);
}

bool SlotSemaphore::is_waiting_for(const SlotPool& pool) const {
    const auto match = pool_states_.find(pool.name);
    return match != pool_states_.end() && match->second.retry_at.has_value();
}

std::unique_ptr<BarrierGuard> SlotSemaphore::try_acquire_key(const std::string& key_name,
                                                             const std::string& description) {
    // A holder that is not process-scoped would get no guard, and would keep the barrier for ever.
    assert(worker_.is_process_scoped);
    LockHolder holder = worker_;
    holder.acquired_at = coordinator_.now();
    holder.description = description;
    try {
        return coordinator_.acquire_barrier({key_name, BarrierKey::Kind::slot}, holder);
    } catch (const Error& error) {
        if (!error.is_busy()) throw;
        return nullptr;
    }
}

std::unique_ptr<BarrierGuard> SlotSemaphore::try_acquire_waiter_marker(const std::string& pool_name) {
    return try_acquire_key("waiting for " + pool_name, worker_.description);
}

SlotSemaphore::AcquiredSlot SlotSemaphore::acquire_free_slot(const std::string& pool_name, const PoolState& pool_state,
                                                             const std::string& description) {
    for (size_t slot_index = 0; slot_index < pool_state.size; ++slot_index) {
        if (pool_state.owned_indexes.contains(slot_index)) continue;
        if (auto guard = try_acquire_key(fmt::format("{}|{}", pool_name, slot_index), description))
            return {slot_index, std::move(guard)};
    }
    return {};
}

std::shared_ptr<BarrierGuard> SlotSemaphore::try_acquire(const SlotPool& pool, const std::string& description) {
    PoolState& pool_state = pool_states_[pool.name];
    pool_state.size = pool.size;
    const Time now = coordinator_.now();
    if (!pool_state.yield_at || now >= *pool_state.yield_at) {
        const bool has_acquired_before = std::exchange(pool_state.yield_at, now + yield_check_interval).has_value();
        // The marker is only tested here: its guard is destroyed at once. The yield lasts two retry intervals, so that
        // the waiting worker polls at least once during it.
        if (has_acquired_before && !try_acquire_waiter_marker(pool.name)) {
            pool_state.retry_at = now + 2 * slot_retry_interval;
            return nullptr;
        }
    }
    AcquiredSlot slot = acquire_free_slot(pool.name, pool_state, description);
    if (!slot.guard) {
        pool_state.retry_at = now + slot_retry_interval;
        pool_state.waiter_marker = try_acquire_waiter_marker(pool.name);
        return nullptr;
    }
    pool_state.owned_indexes.insert(slot.index);
    const auto release_slot = [&pool_state, slot_index = slot.index](const BarrierGuard* guard) {
        std::default_delete<const BarrierGuard>()(guard);
        pool_state.owned_indexes.erase(slot_index);
        // A deadline in the past makes the next `poll_full_pools` find the slot that has just become free.
        if (pool_state.waiter_marker) pool_state.retry_at = Time::min();
    };
    return {slot.guard.release(), release_slot};
}

std::optional<SlotSemaphore::BlockedPool> SlotSemaphore::find_blocked_pool() const {
    std::optional<BlockedPool> blocked_pool;
    for (const auto& [pool_name, pool_state] : pool_states_) {
        if (pool_state.retry_at && (!blocked_pool || pool_state.is_transient))
            blocked_pool = {pool_name, pool_state.is_transient};
    }
    return blocked_pool;
}

Duration SlotSemaphore::poll_full_pools() {
    Duration poll_delay = 24h;
    for (auto& [pool_name, pool_state] : pool_states_) {
        if (!pool_state.retry_at) continue;
        const Time now = coordinator_.now();
        if (now >= *pool_state.retry_at) {
            // The slot is only tested: its guard is destroyed at once, and the next `try_acquire` competes for it.
            if (acquire_free_slot(pool_name, pool_state, worker_.description).guard) {
                pool_state.retry_at.reset();
                pool_state.yield_at.reset();
                pool_state.waiter_marker.reset();
                poll_delay = 0ms;
                continue;
            }
            pool_state.retry_at = now + slot_retry_interval;
            if (!pool_state.waiter_marker) pool_state.waiter_marker = try_acquire_waiter_marker(pool_name);
        }
        if (!pool_state.orphan_check_at || now >= *pool_state.orphan_check_at) {
            pool_state.is_transient = !has_only_orphans(pool_name, coordinator_.list_barriers());
            pool_state.orphan_check_at = now + orphan_check_interval;
        }
        poll_delay = std::min(poll_delay, std::max(*pool_state.retry_at - now, 1ms));
    }
    return poll_delay;
}

}  // namespace ctq
