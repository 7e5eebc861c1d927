#pragma once

#include <functional>
#include <vector>

#include "cli/context.hpp"
#include "report/store_health.hpp"

namespace ctq::cli {

/// Returns the status of each selected queue, and adds the store's faults to `health`.
using StatusCollector = std::function<std::vector<report::QueueStatus>(report::StoreHealth& health)>;

/// Redraws the status every second until a signal terminates the process. Call it before `context` opens its store.
/// Throws `ErrorKind::usage` unless standard output is a terminal.
[[noreturn]] void watch_status(Context& context, const StatusCollector& collect_statuses);

}  // namespace ctq::cli
