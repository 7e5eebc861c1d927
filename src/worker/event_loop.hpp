#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ctq/store.hpp"
#include "os/process.hpp"
#include "os/system.hpp"
#include "worker/config_reloader.hpp"

namespace ctq::worker {

class Scheduler;

/// Receives the output of an event loop while it runs.
class LoopObserver {
public:
    virtual ~LoopObserver() = default;
    virtual void on_event(const std::string& queue, const Event& event) = 0;
    virtual void on_output(std::string_view bytes) = 0;
    virtual void on_warning(const std::string& message) = 0;
    /// Called before each wait. Returns the maximum delay until the next call.
    virtual Duration on_progress(uint64_t remaining_count, const Scheduler& scheduler) = 0;
};

struct LoopOptions {
    /// The last valid configuration. The loop updates it on a reload, so that it survives a reconnection.
    Config config;
    TaskOptions task_options;
    /// Empty for all queues, including those that are created later.
    StringList queues;
    size_t slot_count = 1;
    bool is_watching = false;
    bool skip_backoffs = false;
    /// No command starts after this time.
    os::SteadyClock::time_point stop_at = os::SteadyClock::time_point::max();
    /// Returns the absolute path of the queue directory.
    std::function<std::string()> get_directory;
    /// `NAME=VALUE` pairs that let a task's own calls of ctq find the store.
    StringList environment;
    RunnerFactory make_runner;
    /// The monotonic clock for `stop_at` and the loop's own timeouts. Tests replace it.
    std::function<os::SteadyClock::time_point()> get_steady_time = [] { return os::SteadyClock::now(); };
    /// The commands' standard output, and the observer's messages. The loop flushes both without blocking.
    os::OutputQueue* output = nullptr;
    os::OutputQueue* messages = nullptr;
    /// Set by the loop when it receives a stop signal, even if it then throws.
    bool is_signalled = false;
};

/// Why the loop exited with entries still queued.
struct LoopSummary {
    /// The kind of the first error of a queue or of the configuration. The error has been reported as a warning.
    std::optional<ErrorKind> first_error_kind;
    /// Tickets, barriers, slot pools and resource shortages.
    StringList blocked_reasons;
    /// Paused queues and closed windows.
    StringList pause_reasons;
    /// Why a task could not run at all. Empty if all could.
    std::string unavailable_reason;
};

/// Waits up to `timeout` for a signal while no loop is running. Returns true if it was a stop signal.
bool wait_for_stop_signal(const os::SignalReader& signals, Duration timeout);

/// Runs jobs from `store` until the queues are drained, or until a stop signal or `options.stop_at`. If the store
/// fails, this throws, but only after all commands have ended.
LoopSummary run_event_loop(Store& store, LoopOptions& options, const os::SignalReader& signals, LoopObserver& observer);

}  // namespace ctq::worker
