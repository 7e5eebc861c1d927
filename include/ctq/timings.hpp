#pragma once

#include "ctq/time.hpp"

namespace ctq {

/// Timeouts that tests shorten, for a program with `CTQ_TIMINGS=lease=3s,grace=500ms,patience=1s`.
struct Timings {
    /// A worker's claims in a database expire this long after their last renewal.
    Duration session_lease = 15s;
    /// The delay between SIGTERM and SIGKILL when a command is terminated.
    Duration termination_grace = 5s;
    /// Timeout after which an idle worker without `--watch` stops waiting for a barrier or mutex with no expected
    /// release.
    Duration lock_wait_timeout = 5s;

    Duration get_renewal_interval() const { return session_lease / 5; }
    /// After this long without a renewal, commands get TERM, and KILL a `get_watchdog_grace` later: well within the
    /// lease.
    Duration get_command_lease() const { return session_lease * 2 / 3; }
    Duration get_watchdog_grace() const { return session_lease * 2 / 15; }
};

}  // namespace ctq
