#pragma once

#include <string>

#include "ctq/blocker.hpp"

namespace ctq::worker {

/// The number of commands that the worker may run at once: `max_slots`, or fewer after the system has run out of
/// processes, memory or file descriptors.
class ConcurrencyLimiter {
public:
    ConcurrencyLimiter(size_t max_slots, size_t descriptor_limit, WarningHandler warn)
        : max_slots_(max_slots), slot_limit_(max_slots), descriptor_limit_(descriptor_limit), warn_(std::move(warn)) {}

    bool has_free_slot(size_t running_count, Time now) const {
        return running_count < slot_limit_ && now >= paused_until_;
    }
    /// Returns whether there are enough file descriptors for one more command while `open_queue_count` queues are open.
    bool has_descriptors(size_t running_count, size_t open_queue_count) const;

    /// Reports that a start was skipped because `has_descriptors` was false.
    void on_descriptor_shortage();
    /// Reports that a start failed with `error` for lack of resources, and lowers the limit to half of `running_count`.
    void on_resource_shortage(const Error& error, size_t running_count, Time now);
    /// Reports a successful start. It raises a lowered limit by one slot, at most once a second.
    void on_run_started(Time now);

    /// Returns a `resource_shortage` blocker while starts are paused because not even one command could be started.
    WaitStatus poll_timers(Time now) const;

private:
    /// Warns only of the first shortage.
    void report_shortage(const std::string& reason);

    size_t max_slots_;
    size_t slot_limit_;
    size_t descriptor_limit_;
    WarningHandler warn_;
    Time next_increase_at_ = infinite_past;
    Time paused_until_ = infinite_past;
    std::string shortage_reason_;
};

}  // namespace ctq::worker
