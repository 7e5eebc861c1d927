#pragma once

#include "ctq/time.hpp"

namespace ctq {

/// The wall clock by which a store's leases, pauses and back-offs expire.
class Clock {
public:
    virtual ~Clock() = default;
    virtual PreciseTime get_precise_time() = 0;
    Time now() { return std::chrono::floor<Duration>(get_precise_time()); }
};

}  // namespace ctq
