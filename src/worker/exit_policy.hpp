#pragma once

#include <string>

#include "ctq/blocker.hpp"
#include "util/text.hpp"

// Pure functions that decide from a `WaitStatus` whether an idle worker exits, and what it reports.

namespace ctq::worker {

/// Returns whether a worker without `--watch` and without an active run waits instead of exiting. It waits for a
/// transient blocker without limit, and for any other lock, slot or resource until `has_lock_wait_timed_out`.
bool should_keep_waiting(const WaitStatus& status, bool has_lock_wait_timed_out);

/// Returns a message for each lock, ticket, slot pool or resource shortage in `status` that keeps entries queued.
StringList format_blocked_reasons(const WaitStatus& status);
/// Returns a message for each queue in `status` that is paused or outside its window.
StringList format_pause_reasons(const WaitStatus& status);
/// Returns why a task cannot run, or an empty string. If `is_watching`, only a permanent failure counts.
std::string find_unavailable_reason(const WaitStatus& status, bool is_watching);

}  // namespace ctq::worker
