#include "cli/output/worker_report.hpp"

#include "history/event.hpp"
#include "util/duration.hpp"
#include "util/text.hpp"
#include "worker/rewritten_lines.hpp"
#include "worker/scheduler.hpp"

namespace ctq::cli {
namespace {

// These limits bound the size of a mail from cron.

/// The number of failures that are printed with their command's output.
constexpr uint64_t max_printed_outputs = 20;
/// The number of failures that are printed at all, if `is_output_limited_`.
constexpr uint64_t max_printed_failures = 200;

/// A run is slow once it has taken `min_slow_run_time`, and `slow_run_factor` times the mean of its task's successes.
constexpr Duration min_slow_run_time = 3s;
constexpr int slow_run_factor = 4;

}  // namespace

WorkerReport::WorkerReport(WarningHandler warn, bool is_verbose, bool is_watching, bool shows_all_output)
    : warn_(std::move(warn)),
      is_terminal_(os::is_terminal(os::standard_error)),
      is_verbose_(is_verbose),
      is_output_limited_(!is_verbose && !is_watching),
      shows_all_output_(shows_all_output) {}

void WorkerReport::on_event(const std::string& queue, const Event& event) {
    const bool is_error = event.outcome == Outcome::error && event.entry_state == EntryState::pending;
    finished_count_ += event.entry_state == EntryState::finished ? 1 : 0;
    failed_count_ += event.entry_state == EntryState::failed ? 1 : 0;
    error_count_ += is_error ? 1 : 0;
    deferred_count_ += event.outcome == Outcome::later ? 1 : 0;
    if (is_terminal_ && event.outcome == Outcome::success) {
        RunTimeTotal& total = run_times_[std::string(event.task)];
        ++total.entry_count;
        total.sum += event.run_time;
    }
    if (!is_verbose_ && !is_error && event.entry_state != EntryState::failed) return;

    if (is_output_limited_ && failed_count_ + error_count_ > max_printed_failures) return;

    flush_output(output_buffer_.size());
    std::string message = fmt::format("{}: {}: {}", queue, event.entry.object(), format_event_summary(event));
    if (is_error) message += "; it will be retried";
    if (event.entry_state == EntryState::failed)
        message += message.ends_with('?') ? " It is on the failed list" : "; it is on the failed list";
    const bool is_failure = is_error || event.entry_state == EntryState::failed;
    if (is_failure && !(shows_all_output_ && (is_verbose_ || is_terminal_)) && !event.output.empty() &&
        failed_count_ + error_count_ <= max_printed_outputs) {
        message += "\n" + indent_lines(event.output, "    | ");
        message.pop_back();
    }
    on_warning(message);
}

void WorkerReport::on_warning(const std::string& message) {
    warn_(message);
    redraw_progress();
}

void WorkerReport::on_output(std::string_view bytes) {
    if (!is_verbose_ && !is_terminal_) return;
    worker::append_and_collapse_lines(output_buffer_, bytes);
    // Only complete lines are printed, unless a line exceeds `max_line_bytes`. Without a newline, npos + 1 is 0.
    flush_output(output_buffer_.size() > max_line_bytes ? output_buffer_.size() : output_buffer_.rfind('\n') + 1);
}

void WorkerReport::flush_output(size_t byte_count) {
    if (byte_count == 0) return;
    progress_line_.clear();
    print_task_output(
        indent_lines(worker::collapse_rewritten_lines(std::string_view(output_buffer_).substr(0, byte_count)), ""));
    output_buffer_.erase(0, byte_count);
    redraw_progress();
}

void WorkerReport::redraw_progress() {
    if (!progress_text_.empty() && !is_forwarding_output_) progress_line_.show_text(progress_text_);
}

os::OutputQueue::WriteHooks WorkerReport::make_write_hooks() {
    const auto on_start = [this] {
        progress_line_.clear();
        is_forwarding_output_ = true;
    };
    const auto on_end = [this](bool ends_with_line_feed) {
        is_forwarding_output_ = false;
        // The progress bar would overwrite an unterminated line.
        if (is_terminal_ && !ends_with_line_feed) print_task_output("\n");
        redraw_progress();
    };
    return {on_start, on_end};
}

std::string WorkerReport::describe_slow_run(const worker::Scheduler& scheduler, os::SteadyClock::time_point now) {
    std::string description;
    std::map<uint64_t, os::SteadyClock::time_point> start_times;
    scheduler.for_each_run([&](const worker::Run& run) {
        const auto started_at = run_start_times_.try_emplace(run.id, now).first->second;
        start_times.emplace(run.id, started_at);
        const Job& job = run.jobs.front();
        const RunTimeTotal& total = run_times_[std::string(job.task())];
        const std::chrono::microseconds usual_time =
            total.sum / static_cast<int64_t>(std::max<uint64_t>(total.entry_count, 1)) * std::ssize(run.jobs);
        const auto age = std::chrono::duration_cast<Duration>(now - started_at);
        if (description.empty() && age >= min_slow_run_time && age > slow_run_factor * usual_time)
            description = fmt::format("{} for {}: {}", job.task(), format_duration(age), job.entry().object());
    });
    run_start_times_ = std::move(start_times);
    return description;
}

Duration WorkerReport::on_progress(uint64_t remaining_count, const worker::Scheduler& scheduler) {
    remaining_count_ = remaining_count;
    if (!is_terminal_) return 24h;
    const auto now = os::SteadyClock::now();
    const size_t running_count = scheduler.running_count();
    if (running_count == 0) {
        progress_text_.clear();
        progress_line_.clear();
        busy_period_base_count_ = finished_count_ + failed_count_;
        busy_period_started_at_ = now;
        return 24h;
    }
    if (!progress_line_.is_update_due()) return 200ms;

    const std::string slow_run = describe_slow_run(scheduler, now);
    // The shorter bar leaves room for `slow_run` in 80 columns.
    const size_t bar_width = slow_run.empty() ? 20 : 10;
    const uint64_t completed_count = finished_count_ + failed_count_ - busy_period_base_count_;
    const uint64_t total_count = completed_count + std::max<uint64_t>(remaining_count, running_count);
    const double entries_per_second =
        static_cast<double>(completed_count) / std::chrono::duration<double>(now - busy_period_started_at_).count();
    std::string line =
        fmt::format("[{:<{}}] {}/{}, {} running", std::string(completed_count * bar_width / total_count, '#'),
                    bar_width, completed_count, total_count, running_count);
    if (failed_count_ > 0) line += fmt::format(", {} failed", failed_count_);
    // The throughput so far says nothing about when a slow run ends.
    if (!slow_run.empty()) {
        line += ", " + slow_run;
    } else if (completed_count > 0) {
        line +=
            fmt::format(", {:.1f}/s, {} left", entries_per_second,
                        format_duration(1s * static_cast<int64_t>(static_cast<double>(total_count - completed_count) /
                                                                  entries_per_second)));
    }
    progress_text_ = std::move(line);
    redraw_progress();
    return 200ms;
}

void WorkerReport::print_totals() {
    progress_text_.clear();
    flush_output(output_buffer_.size());
    progress_line_.clear();
    if (!is_verbose_ && !is_terminal_ && !has_failures()) return;
    std::string totals = fmt::format("{} finished, {} failed", finished_count_, failed_count_);
    if (error_count_ > 0) totals += ", " + format_count(error_count_, "error", "errors") + " to be retried";
    if (deferred_count_ > 0) totals += fmt::format(", {} deferred", deferred_count_);
    if (remaining_count_ > 0) totals += fmt::format(", {} still queued", remaining_count_);
    if (is_output_limited_ && failed_count_ + error_count_ > max_printed_failures)
        warn_(fmt::format("only the first {} failures and errors were printed; see ctq failed and ctq log",
                          max_printed_failures));
    warn_(fmt::format(
        "{}, in {}", totals,
        format_run_time(std::chrono::duration_cast<std::chrono::microseconds>(os::SteadyClock::now() - started_at_))));
}

}  // namespace ctq::cli
