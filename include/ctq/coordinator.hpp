#pragma once

#include <memory>
#include <vector>

#include "ctq/clock.hpp"
#include "ctq/holder.hpp"
#include "ctq/shared_state.hpp"

namespace ctq {

/// The primitives on which src/coordination is built: named exclusive locks, and small shared values.
class Coordinator : public virtual Clock {
public:
    /// Returns the barriers that are held. Needs only read permission.
    virtual std::vector<Barrier> list_barriers() = 0;
    /// Throws `ErrorKind::held`, naming the other holder, if `key` is held. Returns null unless `holder` is
    /// process-scoped.
    virtual std::unique_ptr<BarrierGuard> acquire_barrier(const BarrierKey& key, const LockHolder& holder) = 0;
    /// Returns false if `key` is not held, and throws `ErrorKind::held` if its holder is still running.
    virtual bool release_barrier(const BarrierKey& key) = 0;

    virtual SharedState& get_shared_state() = 0;
};

}  // namespace ctq
