#include <algorithm>
#include <utility>

#include "cli/command.hpp"
#include "cli/directory_history.hpp"
#include "coordination/lock_holder.hpp"
#include "entry/escape.hpp"
#include "history/failed_list.hpp"
#include "history/reader.hpp"
#include "report/json_writer.hpp"
#include "util/duration.hpp"

namespace ctq::cli {
namespace {

class ShowCommand final : public Command {
public:
    void declare_options(Options& options) override {
        options.add_flag("--json", as_json_, "One JSON object per line.");
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_operand_count(1, SIZE_MAX, "one or more objects");
        objects_ = get_encoded_variants(arguments.operands);
        warn_about_directory_history(context, {}, context.make_warning_handler());

        const ExitCode exit_code =
            context.inspect_queues(context.list_existing_queues(), QueueParts::all, [&](const std::string& queue) {
                collect_history_events(context, queue);
                collect_failures(context, queue);
                collect_pending_entries(context, queue);
            });
        std::set<std::string> printed_objects;
        for (const std::string& name : arguments.operands) {
            if (printed_objects.insert(name).second) print_timeline(context, name);
        }
        return exit_code;
    }

private:
    /// One output line. Current-state lines have `time == infinite_future`, so they sort after history events.
    struct TimelineLine {
        Time time = infinite_future;
        std::string text;
    };

    struct PendingMatch {
        Job job;
        bool is_running = false;
        bool is_delayed = false;
    };

    void collect_history_events(Context& context, const std::string& queue) {
        history::Reader reader(context.get_store(), queue, {.objects = objects_}, context.make_warning_handler());
        while (const Event* event = reader.read_next()) add_event(queue, "past", *event);
    }

    void collect_failures(Context& context, const std::string& queue) {
        const auto failed_list = history::load_failed_list(
            context.get_store().read_list(queue, SideList::failed), context.config().effects,
            {.matches_object = [&](std::string_view object) { return objects_.contains(object); }});
        failed_list.for_each_failure([&](const Event& failure, const history::FailedList::Item& /*item*/) {
            add_event(queue, "failed", failure);
        });
    }

    void collect_pending_entries(Context& context, const std::string& queue) {
        std::vector<PendingMatch> matches;
        const auto collect_matches = [&](std::span<ScannedEntry> block) {
            for (const ScannedEntry& pending : block) {
                if (objects_.contains(pending.entry.object()))
                    matches.push_back(
                        {{pending.entry, pending.job_state != nullptr ? *pending.job_state : JobState(), 0},
                         pending.is_running,
                         pending.is_delayed});
            }
            return true;
        };
        context.get_store().scan_pending(queue, collect_matches, ignore);
        context.get_store().scan_delayed(queue, collect_matches);
        if (matches.empty()) return;

        if (!std::exchange(has_loaded_barriers_, true)) barriers_ = context.get_store().list_barriers();
        for (const PendingMatch& match : matches) add_pending_entry(queue, match, context.get_store().now());
    }

    /// Adds `event` to its object's timeline. `state` is "past" for a history event, or "failed" for an unresolved
    /// failure.
    void add_event(const std::string& queue, std::string_view state, const Event& event) {
        const bool is_past = state == "past";
        std::string& text = timelines_[std::string(event.entry.object())]
                                .emplace_back(TimelineLine{is_past ? event.time : infinite_future})
                                .text;
        if (as_json_)
            return write_json(text, queue, state, [&](report::JsonWriter& json) { json.write_event_fields(event); });
        if (is_past) {
            text = fmt::format("  {}  {}  {}\n{}", format_timestamp(event.time), escape_control_characters(queue),
                               escape_control_characters(format_event_summary(event)),
                               indent_lines(escape_control_characters(event.output), "      | "));
        } else {
            text = escape_control_characters(fmt::format("  now failed in {}: {}, since {}\n", queue,
                                                         event.entry.tasks(), format_timestamp(event.time)));
        }
    }

    void add_pending_entry(const std::string& queue, const PendingMatch& match, Time now) {
        const JobState& job_state = match.job.state;
        const Entry entry = match.job.entry();
        const auto barrier = std::ranges::find_if(barriers_, [&](const Barrier& candidate) {
            return candidate.key == BarrierKey{std::string(entry.object())} &&
                   candidate.holder.kind != HolderKind::worker;
        });
        std::string_view state = "pending";
        std::string detail = fmt::format("requested by {}", entry.user());
        if (match.is_delayed) {
            state = "delayed";
            detail = "to join the queue at " + format_timestamp(job_state.retry_at.value());
        } else if (match.is_running) {
            state = "running";
            detail = fmt::format("at {} since {}", entry.get_task(job_state.task_index),
                                 format_timestamp(job_state.running_since.value()));
        } else if (job_state.retry_at > now) {
            state = "waiting";
            detail = "to be tried again at " + format_timestamp(job_state.retry_at.value());
        } else if (barrier != barriers_.end()) {
            state = "waiting";
            detail = "behind a barrier " + describe_holder(barrier->holder, barrier->state, now);
        }
        if (!match.is_running && entry.tasks().contains(','))
            detail = fmt::format("at {}, {}", entry.get_task(job_state.task_index), detail);
        std::string& text = timelines_[std::string(entry.object())].emplace_back().text;
        if (!as_json_) {
            text =
                escape_control_characters(fmt::format("  now {} in {}: {}, {}\n", state, queue, entry.tasks(), detail));
            return;
        }
        write_json(text, queue, state, [&](report::JsonWriter& json) {
            json.write_entry_fields(entry);
            json.write_field("task", entry.get_task(job_state.task_index));
            json.write_field("due", job_state.retry_at);
        });
    }

    static void write_json(std::string& text, const std::string& queue, std::string_view state,
                           const std::function<void(report::JsonWriter&)>& write_extra_fields) {
        report::JsonWriter json([&](std::string_view line) { text = line; });
        json.write_line([&] {
            json.write_field("queue", queue);
            json.write_field("state", state);
            write_extra_fields(json);
        });
    }

    void print_timeline(Context& context, const std::string& name) {
        std::vector<TimelineLine> lines;
        for (const std::string& object : get_encoded_variants({name}))
            lines.insert(lines.end(), timelines_[object].begin(), timelines_[object].end());
        if (lines.empty()) return context.print_warning(fmt::format("no queue has a record of {}", quote(name)));
        std::ranges::stable_sort(
            lines, [](const TimelineLine& left, const TimelineLine& right) { return left.time < right.time; });
        if (!as_json_) context.output.write_line(escape_control_characters(name));
        for (const TimelineLine& line : lines) context.output.write(line.text);
    }

    bool as_json_ = false;
    std::set<std::string, std::less<>> objects_;
    std::vector<Barrier> barriers_;
    bool has_loaded_barriers_ = false;
    /// Keyed by the object's encoded name.
    std::map<std::string, std::vector<TimelineLine>> timelines_;
};

}  // namespace

constexpr CommandSpec show_spec{
    "show",
    "Show an object's history and current state, across all queues.",
    "ctq show OBJECT... [--json]",
    "This prints the object's events, oldest first, with the output of each task. It then prints the current state of "
    "its entries: pending, running, waiting (for another attempt, or behind a barrier), delayed, or failed.\n"
    "Each line of --json has the keys queue, object and state. Lines whose state is past or failed also have the keys "
    "that ctq log gives.",
    "ctq show 10673/4",
    make_command<ShowCommand>,
};

}  // namespace ctq::cli
