#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ctq/queue_inspector.hpp"

namespace ctq::cli {

/// Calls `try_operation` until it returns true: after each change of `queue`, and periodically, because the expiry of a
/// lease or the death of an owner sends no notification. Returns false if `timeout` expires first. An unset `timeout`
/// means one attempt.
bool retry_until_timeout(QueueInspector& store, const std::string& queue, std::optional<Duration> timeout,
                         const std::function<bool()>& try_operation);

}  // namespace ctq::cli
