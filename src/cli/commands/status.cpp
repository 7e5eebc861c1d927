#include <boost/filesystem/operations.hpp>

#include <algorithm>
#include <set>

#include "cli/command.hpp"
#include "cli/status_watch.hpp"
#include "report/status.hpp"
#include "report/status_nagios.hpp"
#include "report/status_screen.hpp"
#include "report/store_health.hpp"
#include "util/text.hpp"
#include "worker/tasks.hpp"

namespace ctq::cli {
namespace {

using report::QueueStatus;
using report::StoreHealth;

class StatusCommand final : public Command {
public:
    void declare_options(Options& options) override {
        const auto& json_option = options.add_flag("--json", as_json_, "One JSON object for each queue.");
        const auto& prometheus_option =
            options.add_flag("--prometheus", as_prometheus_, "Metrics for node_exporter's textfile collector.")
                .exclude_option(json_option);
        const auto& nagios_option = options
                                        .add_flag("--nagios", as_nagios_,
                                                  "Act as a Nagios plugin: always print a status line with performance "
                                                  "data, and exit as with --check.")
                                        .exclude_option(json_option)
                                        .exclude_option(prometheus_option);
        const auto& check_option = options.add_flag(
            "--check", is_health_check_,
            "Exit 1 if there is a problem. Without an output format, print only the problems, one per line.");
        options.add_flag("--watch", is_watching_, "Show the progress on one screen, and update it until Ctrl-C.")
            .exclude_option(json_option)
            .exclude_option(prometheus_option)
            .exclude_option(nagios_option)
            .exclude_option(check_option);
        options.add_duration("--max-age", max_age_,
                             "An entry, ticket or lock older than this is a problem. Default: 36h.");
    }

    bool reports_config_errors() const override { return true; }

    ExitCode run(Context& context, const Arguments& arguments) override {
        is_health_check_ = is_health_check_ || as_nagios_;
        if (!is_monitoring()) context.config().check_usable();
        if (is_watching_) {
            watch_status(context, [&](StoreHealth& health) {
                health.config_errors = collect_config_errors(context.config());
                return inspect_store(context, arguments.operands, health);
            });
        }
        StoreHealth health{.config_errors = collect_config_errors(context.config())};
        // After a fatal error, the configuration may select the wrong store.
        const std::vector<QueueStatus> statuses = context.config().fatal_errors.empty()
                                                      ? inspect_store(context, arguments.operands, health)
                                                      : std::vector<QueueStatus>();
        const StringList problems = report::list_problems(health, statuses);

        const Sink sink = context.output.make_sink();
        if (as_nagios_) {
            print_nagios(sink, health, statuses, get_max_age());
        } else if (as_prometheus_) {
            print_metrics(sink, health, statuses);
        } else if (as_json_) {
            print_json(sink, health, statuses);
            // Without a queue, there is no object that could carry the store's issues.
            for (const std::string& problem : statuses.empty() ? problems : StringList())
                context.print_warning(problem);
        } else if (is_health_check_) {
            for (const std::string& problem : problems) context.output.write_line(escape_control_characters(problem));
            if (problems.empty() && health.unreadable_queues.empty()) context.print_info("no problems found");
        } else {
            context.output.write_styled(format_status_table(health, statuses, !arguments.operands.empty()));
        }
        const ExitCode read_exit_code = report_unreadable_queues(context, health);
        return is_health_check_ && !problems.empty() ? ExitCode::failure : read_exit_code;
    }

    void report_error(const StringList& raw_arguments, std::string_view message) noexcept override {
        as_nagios_ = std::ranges::contains(raw_arguments, "--nagios");
        is_health_check_ = as_nagios_ || std::ranges::contains(raw_arguments, "--check");
        if (!as_nagios_) return;
        try {
            Output output;
            output.write_line(report::format_nagios_failure(message));
            output.flush();
        } catch (...) {
            print_message("ctq", "cannot write the status line");
        }
    }

    /// With `--check` or `--nagios`, every error becomes Nagios's UNKNOWN.
    ExitCode map_exit_code(ExitCode code) const override {
        return !is_health_check_ || code == ExitCode::ok || code == ExitCode::failure ? code : ExitCode::check_failed;
    }

private:
    /// True if the output is for a monitoring system, to which a fault is a result and not an error.
    bool is_monitoring() const { return is_health_check_ || as_prometheus_; }
    Duration get_max_age() const { return max_age_.value_or(36h); }

    /// Returns the errors at which a worker with the configured tasks would exit.
    static StringList collect_config_errors(const Config& config) {
        StringList errors = config.fatal_errors;
        errors.append_range(config.task_errors);
        worker::build_configured_tasks(config, {}, errors);
        return errors;
    }

    /// Returns the status of each readable queue, and adds the store's faults to `health`.
    std::vector<QueueStatus> inspect_store(Context& context, const StringList& operands, StoreHealth& health) const {
        Store& store = context.get_store();
        health.location = store.describe_location();
        const bool is_file_store = context.database_url().empty();
        health.is_directory_missing =
            is_monitoring() && is_file_store && !boost::filesystem::exists(context.get_directory());
        if (health.is_directory_missing) return {};

        const StringList queues = select_queues(context, operands);
        if (is_file_store) report::measure_disk_space(context.get_directory(), queues, health);
        report::StoreState store_state(store);
        const report::StatusOptions status_options{get_max_age(), is_monitoring(),
                                                   is_watching_ ? report::StatusScreen::max_failure_rows : 0};
        std::vector<QueueStatus> statuses;
        store.inspect_queues(queues, QueueParts::all, [&](const std::string& queue) {
            try {
                statuses.push_back(
                    report::collect_queue_status(store, context.config(), queue, store_state, status_options));
            } catch (const Error& error) {
                if (error.kind() == ErrorKind::unavailable) throw;
                health.unreadable_queues.emplace(queue, error);
            }
        });
        return statuses;
    }

    /// Returns the queues in `operands`, or all existing and configured queues, sorted and deduplicated.
    static StringList select_queues(Context& context, const StringList& operands) {
        const StringList existing_queues =
            operands.empty() ? context.list_existing_queues() : context.get_store().list_queues();
        std::set<std::string> queues(operands.begin(), operands.end());
        // `check_queue` opens the queue, so it would fail for one that exists and is unreadable.
        for (const std::string& queue : queues) {
            if (!std::ranges::contains(existing_queues, queue)) context.check_queue(queue);
        }
        if (operands.empty()) {
            queues.insert_range(existing_queues);
            queues.insert_range(get_keys(context.config().queues));
        }
        // Without this warning, a health check with a wrong `--dir` would pass silently.
        if (queues.empty())
            context.print_warning(
                fmt::format("found no queue in {}; expected the parent directory of the queues' directories",
                            context.get_store().describe_location()));
        return {queues.begin(), queues.end()};
    }

    /// Prints the errors of `health.unreadable_queues`, and returns the exit code of the last one.
    ExitCode report_unreadable_queues(const Context& context, const StoreHealth& health) const {
        // These errors are metrics. A failure would keep a script from publishing those of the other queues.
        if (as_prometheus_ && !is_health_check_) return ExitCode::ok;
        ExitCode exit_code = ExitCode::ok;
        for (const auto& [queue, error] : health.unreadable_queues) {
            context.print_warning(error.what());
            exit_code = to_exit_code(error.kind());
        }
        return exit_code;
    }

    bool as_json_ = false;
    bool as_prometheus_ = false;
    bool as_nagios_ = false;
    bool is_health_check_ = false;
    bool is_watching_ = false;
    std::optional<Duration> max_age_;
};

}  // namespace

constexpr CommandSpec status_spec{
    "status",
    "Show what is in the queues, who holds them, and how to fix any problem.",
    "ctq status [QUEUE...] [--json | --prometheus | --nagios] [--check] [--max-age D]\n"
    "ctq status [QUEUE...] --watch",
    "Problems come first, each with the command that fixes it. Failed entries, invalid lines, a paused task, a full "
    "disk, a corrupt history, a configuration that stops the worker and "
    "anything older than --max-age are problems. Pending entries are counted by the task that each is at. If you name "
    "a queue, you also get its run times, the time until it is "
    "drained, the hourly throughput of the last day, and the size of its history.\n"
    "With --watch, one screen shows the progress by task, the rate, the time left, the running commands and the latest "
    "failures. It needs a terminal.\n"
    "This needs only read access. It uses colour on a terminal, unless NO_COLOR is set.\n"
    "With --check, it prints only the problems, so cron sends a mail only when there are any. With --check or "
    "--nagios, it "
    "exits 0 if the queues are healthy, 1 if there is a problem or the queue directory does not exist, and 3 if the "
    "check itself failed.",
    "ctq status replication\n"
    "ctq status --nagios\n"
    "ctq status --check --max-age 12h",
    make_command<StatusCommand>,
};

}  // namespace ctq::cli
