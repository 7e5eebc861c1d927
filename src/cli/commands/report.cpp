#include "cli/command.hpp"
#include "cli/directory_history.hpp"
#include "cli/object_list.hpp"
#include "cli/selection.hpp"
#include "cli/time_range_options.hpp"
#include "entry/task_list.hpp"
#include "report/coverage_report.hpp"
#include "report/history_report.hpp"
#include "report/html_report.hpp"
#include "report/incident_report.hpp"

namespace ctq::cli {
namespace {

class ReportCommand final : public Command {
public:
    void declare_options(Options& options) override {
        options.add_nonempty_string("--task", "T", task_list_, "Only this task, or these comma-separated tasks.");
        selection_.declare_field_options(options);
        time_range_.declare_options(options);
        auto& objects_option =
            object_list_.declare_options(options, "An inventory, one object per line; - is standard input.");
        const auto& within_option =
            options.add_duration("--within", within_, "An object is overdue if its last success is older than this.")
                .require_option(objects_option);
        objects_option.require_option(within_option);
        options.add_flag("--check", should_check_, "Exit 1 unless every object of the inventory is ok.")
            .require_option(objects_option);
        const auto& incidents_option =
            options.add_flag("--incidents", lists_incidents_, "List each failure with its cause and its resolution.")
                .exclude_option(objects_option);
        const auto& json_option = options.add_flag("--json", as_json_, "One JSON object per line.");
        const auto& csv_option =
            options.add_flag("--csv", as_csv_, "CSV with a header, for a spreadsheet.").exclude_option(json_option);
        const auto& html_option = options.add_flag("--html", as_html_, "One self-contained HTML page with charts.")
                                      .exclude_option(json_option)
                                      .exclude_option(csv_option)
                                      .exclude_option(incidents_option);
        options.add_flag("--prometheus", as_metrics_, "The number of objects in each state, as Prometheus metrics.")
            .require_option(objects_option)
            .exclude_option(json_option)
            .exclude_option(csv_option)
            .exclude_option(html_option);
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        now_ = context.get_store().now();
        if (task_list_) tasks_ = parse_task_option(*task_list_);
        warn_ = [this, &context](const std::string& warning) {
            if (warnings_.insert(warning).second) context.print_warning(warning);
        };
        warn_about_directory_history(context, arguments.operands, warn_);
        queues_ = context.resolve_queues(arguments.operands);
        if (object_list_.path()) {
            arguments.expect_operand_count(1, SIZE_MAX, "at least one queue with --objects");
            return report_coverage(context);
        }
        history::Query query = time_range_.make_query(now_);
        selection_.load_objects();
        if (!selection_.empty()) {
            query.objects = selection_.get_object_filter();
            query.matches_entry = [this](const Entry& entry) { return is_entry_selected(entry); };
        }
        if (as_html_) {
            print_html_page(context, query.since, query.until, nullptr);
        } else if (lists_incidents_) {
            const auto matches_failure = [this](const Event& failure) {
                return history::concerns_any_task(failure, tasks_) && is_entry_selected(failure.entry);
            };
            print_in_format(
                context, history::find_incidents(
                             context.get_store(), context.config().effects, queues_,
                             {.since = query.since, .until = query.until, .matches_failure = matches_failure}, warn_));
        } else {
            report::HistoryReport history_report{.queues = queues_, .tasks = tasks_};
            history_report.load_history(context.get_store(), context.config().effects, query, warn_);
            print_in_format(context, history_report);
        }
        selection_.warn_if_unmatched(context, "recorded event");
        return ExitCode::ok;
    }

private:
    /// `entry` is empty for an event about a whole queue.
    bool is_entry_selected(const Entry& entry) const { return !entry.line().empty() && selection_.select_entry(entry); }

    ExitCode report_coverage(Context& context) const {
        if (!task_list_) throw_error(ErrorKind::usage, "--objects requires --task");
        if (time_range_.since) throw_error(ErrorKind::usage, "--objects cannot be combined with --since; use --within");
        if (!selection_.empty())
            throw_error(ErrorKind::usage, "--objects cannot be combined with {}", selection_.format_field_options());
        history::Inventory inventory;
        object_list_.read_inventory("no report was made",
                                    [&](std::string_view object) { inventory.add_object(object); });
        if (inventory.empty())
            throw_error(ErrorKind::invalid_data, "the inventory {} has no objects; no report was made",
                        quote(object_list_.path().value()));

        // As of now, no event is ignored for its time, because a failure counts even if its clock was ahead.
        const Time end_time = std::min(now_, time_range_.make_query(now_).until);
        const std::optional<Time> until = end_time < now_ ? std::optional(end_time) : std::nullopt;
        const Time since = std::max(epoch, end_time - within_.value());
        const history::Coverage coverage(context.get_store(), context.config().effects, inventory,
                                         {queues_, tasks_, since, until}, warn_);
        const auto [ok_count, overdue_count, unverified_count, never_count, failed_count] = coverage.count_by_state();
        if (never_count == coverage.size() && !context.config().tasks.contains(*task_list_)) {
            warn_(fmt::format("the history has no result of the task {} for any of these objects{}", quote(*task_list_),
                              format_suggestion(*task_list_, get_keys(context.config().tasks))));
        }

        if (as_html_) {
            print_html_page(context, since, until.value_or(infinite_future), &coverage);
        } else if (as_metrics_) {
            report::print_metrics(context.output.make_sink(), coverage, now_);
        } else {
            print_in_format(context, coverage);
        }
        return should_check_ && ok_count < coverage.size() ? ExitCode::failure : ExitCode::ok;
    }

    void print_html_page(Context& context, Time since, Time until, const history::Coverage* coverage) const {
        report::HtmlReport html_report{.created_at = now_,
                                       .ctq_version = CTQ_VERSION,
                                       .queues = queues_,
                                       .tasks = tasks_,
                                       .since = since,
                                       .until = until,
                                       .coverage = coverage,
                                       .within = within_.value_or(0ms)};
        if (!selection_.empty())
            html_report.matches_entry = [this](const Entry& entry) { return is_entry_selected(entry); };
        html_report.load_history(context.get_store(), context.config().effects, warn_);
        html_report.warnings = warnings_;
        if (!selection_.empty())
            html_report.warnings.insert("this covers only the entries that match " + selection_.format_field_options());
        report::print_html(context.output.make_sink(), html_report);
    }

    /// Prints `data` as JSON, as CSV or as text.
    template <class Data>
    void print_in_format(Context& context, const Data& data) const {
        const Sink sink = context.output.make_sink();
        if (as_json_) return report::print_json(sink, data);
        if (as_csv_) return report::print_csv(sink, data);
        report::print_text(sink, data);
    }

    static StringList parse_task_option(const std::string& task_list) {
        StringList tasks;
        for (const std::string_view task : split_task_list(task_list)) {
            if (!trim(task).empty()) tasks.emplace_back(trim(task));
        }
        if (tasks.empty())
            throw_error(ErrorKind::usage, "invalid --task {}: expected at least one task name", quote(task_list));
        return tasks;
    }

    std::optional<std::string> task_list_;
    TimeRangeOptions time_range_;
    Selection selection_;
    ObjectList object_list_;
    std::optional<Duration> within_;
    bool should_check_ = false;
    bool lists_incidents_ = false;
    bool as_json_ = false;
    bool as_csv_ = false;
    bool as_html_ = false;
    bool as_metrics_ = false;

    Time now_;
    StringList queues_;
    StringList tasks_;
    /// Prints each distinct warning once, and adds it to `warnings_`.
    WarningHandler warn_;
    std::set<std::string> warnings_;
};

}  // namespace

constexpr CommandSpec report_spec{
    "report",
    "Summarize the history, show how well it covers an inventory, or list its incidents.",
    "ctq report [QUEUE...] [SELECTION] [--since WHEN] [--until WHEN] [--json | --csv | --html]\n"
    "ctq report QUEUE... --task T --objects FILE --within D [--until WHEN] [--check] [FORMAT]\n"
    "ctq report [QUEUE...] --incidents [SELECTION] [--since WHEN] [--until WHEN] [--json | --csv]",
    "The first form gives outcomes and run times by task and day, in UTC, and the failures that are open now. A "
    "selection consists of --task, --object, --match, --user and --ticket.\n"
    "The second gives each object's state and last success, and totals, as of now or of --until. FORMAT is --json, "
    "--csv, --html or --prometheus. An object is ok if a worker ran the task on it within D, it succeeded, and nothing "
    "has invalidated that since. It is failed if the task, or an earlier one in its entry's list, has failed finally "
    "since the last success. It is unverified if it was only released by a script, or if an error, a destructive task "
    "or a loss of events came after the last success. Otherwise it is overdue if the task succeeded earlier, and never "
    "if it has not. An empty inventory is exit code 65.\n"
    "The third lists each failure in the time range with its cause, how and when it was resolved, by whom, and the "
    "operator's comment.",
    "ctq report replication --since 4w\n"
    "printf '10673/4\\n10673/5\\n' | ctq report replication --task transmitaip --objects - --within 90d\n"
    "ctq report --incidents --since 52w --csv",
    make_command<ReportCommand>,
};

}  // namespace ctq::cli
