#pragma once

#include <map>
#include <string>

#include "ctq/blocker.hpp"
#include "ctq/error.hpp"
#include "worker/runners/dspace/launch.hpp"

namespace ctq::worker {

/// Suspends a DSpace task in this worker when it fails on every object, so that an outage or a broken task neither
/// uses up the attempts of all its entries nor starves the other tasks.
class OutageDetector {
public:
    explicit OutageDetector(WarningHandler warn) : warn_(std::move(warn)) {}

    /// Counts a `launch` of `task` that has started an object. `is_retry` is true if it had only one object, on which
    /// DSpace has failed before; another failure on that object is no evidence of an outage.
    void record_launch(const std::string& task, const DspaceLaunch& launch, bool is_retry, Time now);
    bool is_suspended(const std::string& task) const;
    /// Ends the suspensions that have expired, and returns a blocker for each of the others.
    WaitStatus poll_timers(Time now);

private:
    struct TaskState {
        /// The number of consecutive launches in which DSpace printed no outcome but errors.
        int failed_launch_count = 0;
        std::optional<Time> suspended_until;
        std::string reason;
    };

    WarningHandler warn_;
    std::map<std::string, TaskState> states_by_task_;
};

}  // namespace ctq::worker
