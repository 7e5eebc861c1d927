#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report/status.hpp"
#include "report/store_health.hpp"

// The output of a Nagios plugin: `SERVICE STATE - TEXT | PERFORMANCE DATA`, followed by optional lines of detail.

namespace ctq::report {

/// The state is WARNING if `list_problems` returns any, or else UNKNOWN if a queue is unreadable, or else OK. `max_age`
/// is the warning threshold of the oldest entry's age.
void print_nagios(const Sink& sink, const StoreHealth& health, const std::vector<QueueStatus>& statuses,
                  Duration max_age);

/// Returns the status line of a check that failed with `message`.
std::string format_nagios_failure(std::string_view message);

}  // namespace ctq::report
