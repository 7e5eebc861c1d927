#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "ctq/time.hpp"

namespace ctq {

inline constexpr std::string_view rate_syntax =
    "a number of starts in a second, minute, hour or day, like 5/s, 100/m, 2000/h or 500/d";
inline constexpr std::string_view window_syntax = "two different times of day, like 22:00-06:00";

/// Parses a rate such as `5/s`, `0.5/m`, `2000/h` or `500/d`, and returns the interval between two starts.
std::optional<std::chrono::microseconds> parse_rate(std::string_view text);

/// A daily interval in local time, with `end_time` excluded. It spans midnight if `end_time <= start_time`.
struct TimeWindow {
    std::chrono::minutes start_time{};
    std::chrono::minutes end_time{};

    bool is_open(Time now) const;
    /// Formats the window as "22:00-06:00".
    std::string to_string() const;
};

std::optional<TimeWindow> parse_window(std::string_view text);

}  // namespace ctq
