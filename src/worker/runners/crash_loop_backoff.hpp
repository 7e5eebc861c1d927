#pragma once

#include <map>
#include <string>

#include "os/system.hpp"
#include "worker/runner.hpp"

namespace ctq::worker {

/// Delays the starts of persistent tasks whose processes exit before they read a request. From the third consecutive
/// failure of a task on, the delay is 1 second, and doubles up to 32 seconds.
class CrashLoopBackoff {
public:
    explicit CrashLoopBackoff(WarningHandler warn) : warn_(std::move(warn)) {}

    bool can_start(const Task& task) const;
    /// Counts a failed start of `task`. The failure that begins the back-off logs `reason` as a warning.
    void record_failure(const Task& task, const std::string& reason);
    void reset_failures(const Task& task) { failures_.erase(&task); }
    /// Returns a blocker for each task that is backing off, and the end of the earliest delay relative to `store_time`.
    WaitStatus get_wait_status(Time store_time) const;

private:
    struct Failures {
        unsigned count = 0;
        os::SteadyClock::time_point retry_at;
    };

    WarningHandler warn_;
    std::map<const Task*, Failures> failures_;
};

}  // namespace ctq::worker
