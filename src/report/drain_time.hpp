#pragma once

#include <optional>

#include "config/config.hpp"
#include "report/status.hpp"

namespace ctq::report {

/// Returns the first minute after `now` at which `window` opens or closes. For a window that never closes, the result
/// is more than a day ahead.
Time find_window_transition(const TimeWindow& window, Time now);

/// Returns the time until the unblocked entries of `status` have run, from the measured throughput, the tasks' `rate`
/// and the queue's `window`. Returns nothing if neither a throughput nor a `rate` applies, or if no entry can start.
std::optional<Duration> estimate_drain_time(const QueueStatus& status, const Config& config);

}  // namespace ctq::report
