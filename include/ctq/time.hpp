#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace ctq {

using namespace std::chrono_literals;

using Duration = std::chrono::milliseconds;
using Time = std::chrono::sys_time<Duration>;
/// For timing short commands.
using PreciseTime = std::chrono::sys_time<std::chrono::microseconds>;

/// Earlier than every real time. As a deadline, it means at once.
inline constexpr Time epoch{};
/// Decodes a stored time, in which 0 means that it is unset.
inline std::optional<Time> to_optional_time(Time stored_time) {
    return stored_time == Time() ? std::nullopt : std::optional(stored_time);
}
/// Later than every real time. Adding a duration to it does not overflow.
inline constexpr Time infinite_future{Duration{int64_t{1} << 52}};

}  // namespace ctq
