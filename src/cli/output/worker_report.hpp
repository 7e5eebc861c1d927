#pragma once

#include <map>

#include "cli/output/output.hpp"
#include "os/system.hpp"
#include "worker/event_loop.hpp"

namespace ctq::cli {

/// Prints the worker's messages: failures always, and on a terminal also the commands' output and a progress bar.
class WorkerReport final : public worker::LoopObserver {
public:
    /// `shows_all_output` is false if `on_output` receives only the commands' standard error.
    WorkerReport(WarningHandler warn, bool is_verbose, bool is_watching, bool shows_all_output);

    void on_event(const std::string& queue, const Event& event) override;
    void on_output(std::string_view bytes) override;
    void on_warning(const std::string& message) override;
    Duration on_progress(uint64_t remaining_count, const worker::Scheduler& scheduler) override;

    /// Returns hooks that keep the progress bar below the commands' forwarded standard output.
    os::OutputQueue::WriteHooks make_write_hooks();

    bool has_failures() const { return failed_count_ + error_count_ > 0; }
    void print_totals();

private:
    struct RunTimeTotal {
        uint64_t entry_count = 0;
        std::chrono::microseconds sum{};
    };

    /// Returns a description of the oldest run that takes much longer than its task usually does, or "". It also
    /// updates `run_start_times_`.
    std::string describe_slow_run(const worker::Scheduler& scheduler, os::SteadyClock::time_point now);
    /// Draws the progress bar again, if there is one, after other output has replaced it.
    void redraw_progress();
    /// Prints and removes the first `byte_count` bytes of `output_buffer_`.
    void flush_output(size_t byte_count);

    WarningHandler warn_;
    bool is_terminal_;
    bool is_verbose_;
    /// True if the number of messages is capped, which is the case without `--watch` and `--verbose`.
    bool is_output_limited_;
    bool shows_all_output_;
    uint64_t remaining_count_ = 0;
    StatusLine progress_line_;
    /// Empty while no progress bar is shown.
    std::string progress_text_;
    /// True while a command's standard output is being written to the terminal.
    bool is_forwarding_output_ = false;
    /// By task, for successes. It is filled only on a terminal.
    std::map<std::string, RunTimeTotal> run_times_;
    /// By `Run::id`: when the progress bar first included the run. The run's own start time is on the store's clock.
    std::map<uint64_t, os::SteadyClock::time_point> run_start_times_;
    /// The unterminated last line of the commands' output.
    std::string output_buffer_;
    os::SteadyClock::time_point started_at_ = os::SteadyClock::now();
    /// `finished_count_ + failed_count_` when the worker was last idle. The progress bar counts from there.
    uint64_t busy_period_base_count_ = 0;
    os::SteadyClock::time_point busy_period_started_at_ = started_at_;
    uint64_t finished_count_ = 0;
    uint64_t failed_count_ = 0;
    /// Errors after which the entry is retried.
    uint64_t error_count_ = 0;
    /// Runs with `Outcome::later`.
    uint64_t deferred_count_ = 0;
};

}  // namespace ctq::cli
