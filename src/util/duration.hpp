#pragma once

#include <expected>
#include <optional>
#include <string>
#include <string_view>

#include "ctq/time.hpp"

namespace ctq {

inline constexpr std::string_view duration_syntax = "an integer and a unit, like 500ms, 90s, 15m, 2h or 7d";

/// Parses `500ms`, `90s`, `15m`, `2h`, `7d`, `4w`, `1y`, a sequence such as `1h30m`, or `0`. Returns `nullopt` for any
/// other `text`, and for more than 100 years.
std::optional<Duration> parse_duration(std::string_view text);

/// A time argument: either an `age` relative to the current time, or an absolute date or time.
struct TimeSpec {
    std::optional<Duration> age;
    /// The inclusive bounds of the specified day, minute or second. Unused if `age` is set.
    Time first_instant;
    Time last_instant;

    Time get_start_time(Time now) const { return age ? std::max(epoch, now - *age) : first_instant; }
    Time get_end_time(Time now) const { return age ? get_start_time(now) : last_instant; }
    bool operator==(const TimeSpec&) const = default;
};

/// Parses a duration, or an ISO 8601 date or time. The time zone defaults to UTC.
std::expected<TimeSpec, std::string> parse_time_spec(std::string_view text);

/// Formats `duration` rounded to one unit: "40 seconds", "3 days".
std::string format_duration(Duration duration);

/// Formats `duration` with about three significant digits: "0.42 ms", "12.5 s".
std::string format_run_time(std::chrono::microseconds duration);

/// Formats `time` as ISO 8601 in UTC, with milliseconds. Times after the year 9999 are clamped.
std::string format_timestamp(Time time);
/// Formats the UTC date of `time`: "2027-01-04".
inline std::string format_date(Time time) {
    return format_timestamp(time).substr(0, 10);
}

}  // namespace ctq
