#include "report/drain_time.hpp"

#include <algorithm>
#include <cmath>

namespace ctq::report {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Seconds day_length = 24h;
/// Keeps an estimate within the range of `std::chrono::microseconds`.
constexpr Seconds max_drain_time = std::chrono::years(1) * 100'000.0;

Seconds get_daily_open_time(const std::optional<TimeWindow>& window) {
    if (!window) return day_length;
    return window->end_time - window->start_time + (window->start_time < window->end_time ? 0h : 24h);
}

/// Returns the time within the window that the `rate` of `task` requires for `entry_count` entries.
Seconds get_rate_limited_time(const TaskConfig& task, uint64_t entry_count, Seconds daily_open_time) {
    if (task.min_start_interval == 0us || entry_count == 0) return 0s;
    // An interval also elapses while the window is closed, so each opening begins with a start.
    const double starts_per_day =
        std::min(day_length / task.min_start_interval, std::ceil(daily_open_time / task.min_start_interval));
    const uint64_t interval_count = (entry_count - 1) / task.max_batch_size;
    return daily_open_time * static_cast<double>(interval_count) / starts_per_day;
}

/// Returns the time from `now` until `window` has been open for `work_time`.
Seconds add_closed_periods(Seconds work_time, const TimeWindow& window, Time now) {
    const Seconds daily_open_time = get_daily_open_time(window);
    const Seconds daily_closed_time = day_length - daily_open_time;
    const Seconds time_to_transition = find_window_transition(window, now) - now;
    const bool is_open = window.is_open(now);
    const Seconds first_open_time = is_open ? time_to_transition : daily_open_time;
    const double closed_period_count = std::max(0.0, std::ceil((work_time - first_open_time) / daily_open_time));
    return (is_open ? Seconds() : time_to_transition) + work_time + closed_period_count * daily_closed_time;
}

}  // namespace

Time find_window_transition(const TimeWindow& window, Time now) {
    // A search by minutes also follows a change of daylight saving time.
    const bool is_open = window.is_open(now);
    Time time = std::chrono::floor<std::chrono::minutes>(now) + 1min;
    while (window.is_open(time) == is_open && time < now + 25h) time += 1min;
    return time;
}

std::optional<Duration> estimate_drain_time(const QueueStatus& status, const Config& config) {
    if (status.unique_count == status.blocked_count || status.is_paused()) return std::nullopt;
    const std::optional<TimeWindow> window = config.get_queue_config(status.queue).window;
    Seconds work_time{};
    if (const auto entries_per_second = status.activity.entries_per_second)
        work_time = Seconds(static_cast<double>(status.unique_count - status.blocked_count) / *entries_per_second);
    for (const auto& [name, backlog] : status.backlog_by_task) {
        const auto task = config.tasks.find(name);
        if (task == config.tasks.end()) continue;
        work_time = std::max(work_time,
                             get_rate_limited_time(task->second, backlog.unblocked_count, get_daily_open_time(window)));
    }
    if (work_time == 0s) return std::nullopt;
    const Seconds drain_time = window ? add_closed_periods(work_time, *window, status.now) : work_time;
    return std::chrono::duration_cast<Duration>(std::min(drain_time, max_drain_time));
}

}  // namespace ctq::report
