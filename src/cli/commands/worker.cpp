#include <fmt/ranges.h>

#include <boost/filesystem/operations.hpp>

#include "cli/command.hpp"
#include "cli/output/worker_report.hpp"
#include "cli/reconnect_backoff.hpp"
#include "coordination/lock_holder.hpp"
#include "entry/duplicate_filter.hpp"
#include "util/duration.hpp"
#include "util/text.hpp"
#include "worker/runners/command_runner.hpp"
#include "worker/runners/dspace/dspace_runner.hpp"
#include "worker/runners/persistent_runner.hpp"
#include "worker/runners/ssh/ssh_runner.hpp"

namespace ctq::cli {
namespace {

std::string get_absolute_directory(const Context& context) {
    return boost::filesystem::absolute(context.get_directory()).string();
}

std::unique_ptr<worker::Runner> make_runner(worker::Task::RunnerKind runner_kind,
                                            const worker::RunnerContext& context) {
    if (runner_kind == worker::Task::RunnerKind::dspace) return worker::make_dspace_runner(context);
    if (runner_kind == worker::Task::RunnerKind::ssh) return worker::make_ssh_runner(context);
    if (runner_kind == worker::Task::RunnerKind::local_persistent) return worker::make_persistent_runner(context);
    return worker::make_command_runner(context);
}

/// Returns the `--dry-run` description of the current task of `job`.
std::string describe_planned_run(const worker::TaskTable& tasks, const std::string& queue, const Job& job) {
    const worker::Task* task = tasks.find_task(job.task());
    if (task == nullptr) return fmt::format("unknown task {} for {}", job.task(), job.entry().object());
    if (task->runner_kind == worker::Task::RunnerKind::dspace)
        return fmt::format("DSpace runs {} on {}", job.task(), job.entry().object());
    std::string description = task->servers.empty() ? "" : fmt::format("on {}: ", fmt::join(task->servers, " or "));
    description += format_shell_command(task->command.expand_arguments({queue}, {&job, 1}));
    return task->is_persistent ? fmt::format("{}, which reads {}", description, job.entry().object()) : description;
}

/// Writes the pending `messages`, waiting for a slow reader. A stop signal ends the wait at once, or after 500 ms if it
/// arrived earlier (`is_signalled`).
void flush_messages(os::OutputQueue& messages, const os::SignalReader& signals, bool is_signalled) {
    const auto deadline = is_signalled ? os::SteadyClock::now() + 500ms : os::SteadyClock::time_point::max();
    while (messages.pending_bytes() > 0 && os::SteadyClock::now() < deadline &&
           !worker::wait_for_stop_signal(signals, 0ms)) {
        os::wait_readable({signals.descriptor()}, 100ms, {messages.get_poll_descriptor()});
        messages.write_some();
    }
}

class WorkerCommand final : public Command {
public:
    void declare_options(Options& options) override {
        options.add_flag("--all", serves_all_queues_, "Serve every queue, including those that are created later.");
        options.add_integer("-j,--jobs", "N", slot_count_, 1, 4096,
                            "Run up to this many commands at once. Default: the number of cores.");
        options.add_flag("--watch", is_watching_, "Do not exit when the queues are drained, but wait for more.");
        options.add_duration("--max-time", max_time_,
                             "Start no new command after this long, and exit when the running ones have finished.");
        options.add_flag("--now", skips_backoffs_, "Skip the current back-offs, for example after an outage.");
        options.add_flag("--dry-run", is_dry_run_, "Print what would be run, and change nothing.");
        options.add_flag("-v,--verbose", is_verbose_, "Show the commands' output and every outcome.");
        options.add_flag("-q,--quiet", task_options_.is_quiet, "Discard the standard output of the commands.");
        for (const OverrideOption& option : get_override_options()) {
            options.add_string(option.name, option.value_name, task_options_.overrides[option.name], option.help)
                .set_validator(
                    [option](const std::string& argument) { return validate_override(option.name, argument); });
        }
        options.add_flag(
            "--persistent", task_options_.is_persistent,
            "Start the command after -- once for each slot, and write one object per line to its standard input.");
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        if (serves_all_queues_ != arguments.operands.empty())
            throw_error(ErrorKind::usage, "expected either queue names or --all");
        if (task_options_.is_persistent && !arguments.command)
            throw_error(ErrorKind::usage,
                        "--persistent requires -- COMMAND; for a configured task, set persistent = true");
        task_options_.command = arguments.command;
        const worker::TaskTable tasks = worker::build_task_table(context.config(), task_options_);
        worker::LoopOptions loop_options{
            context.config(),   task_options_,
            arguments.operands, static_cast<size_t>(slot_count_.value_or(os::count_usable_cores())),
            is_watching_,       skips_backoffs_};
        if (max_time_) loop_options.stop_at = os::SteadyClock::now() + *max_time_;
        loop_options.make_runner = make_runner;
        loop_options.get_directory = [&context] { return get_absolute_directory(context); };
        loop_options.environment = {"CTQ_DIR=" + (context.has_directory() ? get_absolute_directory(context) : ""),
                                    "CTQ_CONFIG=" + context.config().get_reload_path(),
                                    "CTQ_DATABASE=" + context.get_child_database_url()};
        loop_options.environment.append_range(context.make_password_file_environment());

        for (const std::string& queue : loop_options.queues) context.check_queue(queue);
        const StringList queue_names =
            serves_all_queues_ && (!is_watching_ || is_dry_run_) ? context.list_existing_queues() : loop_options.queues;
        if (!is_dry_run_) return run_worker(context, loop_options);
        for (const std::string& queue : queue_names) print_dry_run(context, tasks, queue);
        return ExitCode::ok;
    }

private:
    void print_dry_run(Context& context, const worker::TaskTable& tasks, const std::string& queue) const {
        const QueueState state = context.get_store().get_queue_state(queue);
        const Time now = context.get_store().now();
        if (state.paused_until > now)
            context.print_warning(make_queue_paused_error(queue, *state.paused_until, now).what());
        if (state.ticket && !has_ended(state.ticket->state))
            context.print_warning(make_queue_held_error(queue, *state.ticket, now).what());

        DuplicateFilter filter(context.config().get_filter_rules(queue));
        const auto print_block = [&](std::span<ScannedEntry> block) {
            const auto decisions = filter.classify_block(block);
            for (size_t i = 0; i < block.size(); ++i) {
                if (decisions[i].is_duplicate || block[i].is_withheld || block[i].is_cancelled) continue;
                Job job(block[i].entry, block[i].job_state == nullptr ? JobState() : *block[i].job_state, 0);
                const std::string delay_prefix =
                    job.state.retry_at > now && !skips_backoffs_
                        ? fmt::format("in {}: ", format_duration(*job.state.retry_at - now))
                        : "";
                for (; !job.task().empty(); ++job.state.task_index) {
                    context.output.write_line(
                        fmt::format("{}: {}{}", queue, delay_prefix, describe_planned_run(tasks, queue, job)));
                }
            }
            return true;
        };
        context.get_store().scan_pending(queue, print_block, context.make_warning_handler());
    }

    ExitCode run_worker(Context& context, worker::LoopOptions& loop_options) const {
        const os::SignalReader signals = worker::block_worker_signals();
        AsyncMessageWriter messages;
        os::OutputQueue output(os::standard_output, "standard output", os::is_terminal(os::standard_output));
        loop_options.output = &output;
        loop_options.messages = &messages.queue();
        ExitCode exit_code = ExitCode::ok;
        try {
            WorkerReport report(context.make_warning_handler(), is_verbose_, is_watching_,
                                !task_options_.command && !task_options_.is_quiet);
            if (os::is_terminal(os::standard_output)) output.set_write_hooks(report.make_write_hooks());
            const worker::LoopSummary summary = run_with_reconnect(context, loop_options, signals, report);
            exit_code = report_summary(context, summary, report, loop_options.is_signalled);
        } catch (const Error& error) {
            context.print_warning(error.what());
            exit_code = to_exit_code(error.kind());
        }
        flush_messages(messages.queue(), signals, loop_options.is_signalled);
        return exit_code;
    }

    /// Prints why entries remain queued and the totals, and returns the exit code for the most severe cause.
    ExitCode report_summary(const Context& context, const worker::LoopSummary& summary, WorkerReport& report,
                            bool is_signalled) const {
        for (const std::string& reason : summary.blocked_reasons) context.print_warning(reason);
        for (const std::string& message : summary.pause_reasons) context.print_info(message);
        report.print_totals();
        if (!summary.unavailable_reason.empty()) throw_error(ErrorKind::unavailable, "{}", summary.unavailable_reason);
        if (summary.first_error_kind) return to_exit_code(*summary.first_error_kind);
        // With `--watch`, a stop signal is a normal exit even after failed tasks, so that a service manager sees
        // success.
        if (report.has_failures() && !(is_watching_ && is_signalled)) return ExitCode::failure;
        return summary.blocked_reasons.empty() ? ExitCode::ok : ExitCode::temporary_failure;
    }

    /// Runs the event loop. With `--watch`, reconnects for as long as the store is unavailable.
    worker::LoopSummary run_with_reconnect(Context& context, worker::LoopOptions& loop_options,
                                           const os::SignalReader& signals, WorkerReport& report) const {
        ReconnectBackoff backoff;
        for (std::string last_error;;) {
            Duration delay{};
            try {
                return worker::run_event_loop(context.get_store(), loop_options, signals, report);
            } catch (const Error& error) {
                if (!is_watching_ || error.kind() != ErrorKind::unavailable ||
                    os::SteadyClock::now() >= loop_options.stop_at)
                    throw;
                delay = backoff.get_next_delay(error);
                if (std::exchange(last_error, error.what()) != last_error)
                    context.print_warning(fmt::format("{}; reconnecting in {}", last_error, format_duration(delay)));
            }
            context.close_store();
            const auto reconnect_at = std::min(os::SteadyClock::now() + delay, loop_options.stop_at);
            // The wait also ends at a signal that does not stop the worker.
            for (auto now = os::SteadyClock::now(); now < reconnect_at; now = os::SteadyClock::now()) {
                loop_options.is_signalled =
                    worker::wait_for_stop_signal(signals, std::chrono::ceil<Duration>(reconnect_at - now));
                if (loop_options.is_signalled) return {};
            }
        }
    }

    bool serves_all_queues_ = false;
    bool is_watching_ = false;
    bool skips_backoffs_ = false;
    bool is_dry_run_ = false;
    bool is_verbose_ = false;
    std::optional<int64_t> slot_count_;
    std::optional<Duration> max_time_;
    worker::TaskOptions task_options_;
};

}  // namespace

constexpr CommandSpec worker_spec{
    "ctq-worker",
    "Run the tasks of ctq's queues.",
    "ctq-worker (QUEUE... | --all) [-j N] [--watch] [--max-time D] [--dry-run] [-v]\n"
    "ctq-worker (QUEUE... | --all) [--timeout D] [--attempts N] [--backoff D] [--rate RATE] [--batch N] -- COMMAND...\n"
    "ctq-worker (QUEUE... | --all) --persistent -- COMMAND...",
    "The worker runs a command for each entry until the queues are empty, and then exits. That includes entries that "
    "are added meanwhile. The requests for one object run one at a time, in queue order.\n"
    "If a command exits 0, its task has succeeded. Exit code 75 defers the entry until later. Any other exit is an "
    "error, and the entry is retried after a back-off. Without --watch the worker does not wait for a back-off, and "
    "leaves the entry to its next run. After the last attempt, the entry goes to the list that ctq failed shows.\n"
    "The tasks are defined in the configuration, which the worker reloads when it changes. Or give a command after --, "
    "which then serves every task. It gets the object in place of {} or {object}, or as its last argument if it has no "
    "placeholder. If it succeeds, its standard output is forwarded to the worker's, without interleaving.\n"
    "With --persistent, the command is started once and reads one object per line. It must answer each with a line "
    "that begins with an exit code, and flush its output. An answer CODE<TAB>OBJECT[<TAB>MESSAGE] is checked against "
    "the request.\n"
    "The first TERM or INT signal lets the running commands finish. A second signal terminates them. Their entries "
    "stay in the queue, and this does not count as an attempt.\n"
    "Under cron the worker prints nothing if no task failed. Otherwise it prints the failures, the errors and the "
    "totals, and exits 1. If another reader holds a queue, it exits 75.",
    "ctq-worker replication -j 4 -- echo copying\n"
    "ctq-worker --all --watch --max-time 1s -- true",
    make_command<WorkerCommand>,
};

}  // namespace ctq::cli
