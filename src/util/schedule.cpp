#include "util/schedule.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <ctime>

#include "util/text.hpp"

namespace ctq {
namespace {

std::optional<std::chrono::minutes> parse_time_of_day(std::string_view text) {
    text = trim(text);
    const auto hour = parse_number<unsigned>(consume_token(text, ':'));
    const auto minute = text.size() == 2 ? parse_number<unsigned>(text) : std::nullopt;
    if (!hour || !minute || *hour > 24 || *minute > 59 || (*hour == 24 && *minute > 0)) return std::nullopt;
    return std::chrono::minutes(*hour * 60 + *minute);
}

}  // namespace

std::optional<std::chrono::microseconds> parse_rate(std::string_view text) {
    const auto start_count = parse_number<double>(trim(consume_token(text, '/')));
    const std::string_view unit = trim(text);
    if (!start_count || !(*start_count >= 1e-3 && *start_count <= 1e9)) return std::nullopt;
    constexpr std::array<std::pair<std::string_view, double>, 4> seconds_by_unit{
        {{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}}};
    for (const auto& [name, seconds] : seconds_by_unit) {
        if (name == unit) return std::chrono::microseconds(std::llround(std::ceil(seconds * 1e6 / *start_count)));
    }
    return std::nullopt;
}

bool TimeWindow::is_open(Time now) const {
    const std::time_t seconds = now.time_since_epoch() / 1s;
    std::tm local_time{};
    ::localtime_r(&seconds, &local_time);
    const std::chrono::minutes time(local_time.tm_hour * 60 + local_time.tm_min);
    return start_time < end_time ? time >= start_time && time < end_time : time >= start_time || time < end_time;
}

std::string TimeWindow::to_string() const {
    return fmt::format("{:02}:{:02}-{:02}:{:02}", start_time.count() / 60, start_time.count() % 60,
                       end_time.count() / 60, end_time.count() % 60);
}

std::optional<TimeWindow> parse_window(std::string_view text) {
    const auto start_time = parse_time_of_day(consume_token(text, '-'));
    const auto end_time = parse_time_of_day(text);
    if (!start_time || !end_time || *start_time % 24h == *end_time) return std::nullopt;
    return TimeWindow{*start_time, *end_time};
}

}  // namespace ctq
