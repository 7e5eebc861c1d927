#pragma once

#include <map>
#include <memory>
#include <string>

#include "coordination/worker_registry.hpp"
#include "worker/scheduler.hpp"

namespace ctq::worker {

/// The worker's side of `ctq status`, `ctq tail` and `ctq kill`. It publishes the running commands in the worker
/// registry and passes kill requests to the scheduler. An error in that causes one warning, and does not stop any work.
class ControlChannel {
public:
    ControlChannel(Coordinator& coordinator, Scheduler& scheduler, LockHolder worker, WarningHandler warn);
    ControlChannel(const ControlChannel&) = delete;
    ControlChannel& operator=(const ControlChannel&) = delete;

    /// Publishes the commands and reads the kill requests, if that is due. Call it before every wait.
    WaitStatus poll_timers(Time now);

private:
    struct PublishedCommand {
        RunningCommand command;
        /// Shared with the run, so a use count of 1 means that the run has ended.
        std::shared_ptr<OutputTail> output;
        Time remove_at = infinite_future;
    };

    /// Adds the runs that are older than `publish_delay`. Returns when the next run reaches that age.
    Time add_new_commands(Time now);
    /// Copies new output, marks ended commands and removes the expired ones.
    void update_commands(Time now);
    void publish_commands(Time now);
    /// Moves all deadlines back by `step`, so that a backward step of the clock delays none of them.
    void shift_deadlines(Duration step);

    Scheduler& scheduler_;
    WarningHandler warn_;
    WorkerRegistry registry_;
    WorkerRegistration registration_;
    /// Keyed by the address of `output`, which is unique for as long as the element holds it.
    std::map<const OutputTail*, PublishedCommand> published_commands_;
    Time polled_at_ = infinite_past;
    Time published_at_ = infinite_past;
    Time next_publish_at_ = infinite_future;
    Time next_kill_poll_at_ = infinite_past;
    bool has_warned_ = false;
};

}  // namespace ctq::worker
