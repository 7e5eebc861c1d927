#pragma once

#include "config/config.hpp"
#include "ctq/store.hpp"
#include "os/output_queue.hpp"
#include "worker/process/process_supervisor.hpp"
#include "worker/runner.hpp"

namespace ctq::worker {

/// The dependencies of a runner. The context outlives the runner.
struct RunnerContext {
    ProcessSupervisor& supervisor;
    const Config& config;
    Store& store;
    SlotSemaphore& slots;
    /// The worker's standard output.
    os::OutputQueue& standard_output;
    /// Returns the absolute path of the queue directory. Only the DSpace runner calls it.
    std::function<std::string()> get_queue_directory;
    /// `NAME=VALUE` pairs that point a task's own ctq calls at this store.
    StringList environment;
    /// Receives the commands' output as it arrives.
    Sink echo_output;
    WarningHandler warn;
};

}  // namespace ctq::worker
