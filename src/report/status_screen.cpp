#include "report/status_screen.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "history/reader.hpp"
#include "report/table.hpp"
#include "util/duration.hpp"

namespace ctq::report {
namespace {

constexpr size_t max_command_rows = 6;
constexpr size_t max_progress_rows = 8;

std::string format_progress_bar(uint64_t completed_count, uint64_t total_count) {
    constexpr size_t bar_width = 20;
    const uint64_t filled_width = completed_count * bar_width / total_count;
    std::string bar;
    for (size_t column = 0; column < bar_width; ++column) bar += column < filled_width ? "█" : "·";
    return fmt::format("{} {:3}%", bar, completed_count * 100 / total_count);
}

/// Returns the first `max_row_count` of `rows` as a table after an empty line, or "" if there are no rows.
std::string format_screen_table(StringList header, const std::vector<StringList>& rows, std::string_view alignment,
                                size_t max_row_count) {
    if (rows.empty()) return "";
    std::vector<StringList> table{std::move(header)};
    table.append_range(rows | std::views::take(max_row_count));
    std::string text = format_table(std::move(table), alignment);
    if (rows.size() > max_row_count) text += fmt::format("and {} more\n", rows.size() - max_row_count);
    return "\n" + indent_lines(text, "  ");
}

std::string format_task_progress(const QueueStatus& status,
                                 const std::map<std::string, history::OutcomeCounts>& outcomes_by_task) {
    std::map<std::string, std::pair<TaskBacklog, history::OutcomeCounts>> counts_by_task;
    for (const auto& [task, backlog] : status.backlog_by_task) counts_by_task[task].first = backlog;
    for (const auto& [task, outcomes] : outcomes_by_task) counts_by_task[task].second = outcomes;
    std::vector<StringList> rows;
    for (const auto& [task, counts] : counts_by_task) {
        const auto& [backlog, outcomes] = counts;
        uint64_t done_count = 0;
        for (const Outcome outcome : {Outcome::success, Outcome::skip, Outcome::unconfirmed, Outcome::released})
            done_count += outcomes.get_count(outcome);
        const uint64_t completed_count = done_count + outcomes.failed;
        if (completed_count + backlog.remaining_count == 0) continue;
        rows.push_back({task, format_progress_bar(completed_count, completed_count + backlog.remaining_count),
                        std::to_string(done_count), std::to_string(outcomes.failed),
                        std::to_string(backlog.current_count), std::to_string(backlog.remaining_count)});
    }
    return format_screen_table({"TASK", "PROGRESS", "DONE", "FAILED", "AT TASK", "LEFT"}, rows, "llrrrr",
                               max_progress_rows);
}

std::string format_running_commands(const std::string& queue, const std::vector<RunningCommand>& commands, Time now) {
    std::vector<StringList> rows;
    for (const RunningCommand& command : commands) {
        if (command.queue != queue || command.has_ended) continue;
        rows.push_back({format_duration(now - command.started_at), command.task,
                        command.describe_objects() + (command.server.empty() ? "" : " on " + command.server)});
    }
    return format_screen_table({"RUNNING FOR", "TASK", "OBJECT"}, rows, "lll", max_command_rows);
}

std::string format_latest_failures(const QueueStatus& status, Time now) {
    std::vector<StringList> rows;
    for (const FailureSummary& failure : status.latest_failures | std::views::reverse)
        rows.push_back({format_duration(now - failure.time) + " ago", failure.object, failure.description});
    return format_screen_table({"FAILED", "OBJECT", "REASON"}, rows, "lll", StatusScreen::max_failure_rows);
}

std::string format_queue_heading(const QueueStatus& status) {
    StringList parts{fmt::format("{} pending", status.pending_count)};
    if (status.failed_count > 0) parts.push_back(fmt::format("{} failed", status.failed_count));
    if (status.pending_count > 0 && status.activity.entries_per_second)
        parts.push_back(format_throughput(*status.activity.entries_per_second));
    if (status.drain_time) parts.push_back(fmt::format("about {} left", format_duration(*status.drain_time)));
    return escape_control_characters(
        fmt::format("\n{}: {}\n  {}\n", status.queue, fmt::join(parts, ", "), format_state_summary(status)));
}

std::string format_issue_lines(const std::vector<HealthIssue>& issues) {
    std::string text;
    for (const HealthIssue& issue : issues)
        text += indent_lines(escape_control_characters(issue.description), issue.is_serious ? "  ! " : "  - ");
    return text;
}

}  // namespace

void StatusScreen::update_statuses(QueueInspector& store, StoreHealth health, std::vector<QueueStatus> statuses) {
    std::map<std::string, QueueProgress> progress_by_queue;
    for (const QueueStatus& status : statuses) {
        QueueProgress& progress = progress_by_queue[status.queue] = progress_by_queue_[status.queue];
        if (progress.is_drained && status.oldest_entry_time) progress.started_at = *status.oldest_entry_time;
        progress.is_drained = status.pending_count == 0;
        if (progress.started_at == infinite_future) continue;
        history::SegmentStats totals;
        history::Reader(store, status.queue, {.since = progress.started_at}, ignore)
            .aggregate_stats([](Time) { return 0; },
                             [&](const history::SegmentStats& partial_totals) { totals.add_stats(partial_totals); });
        progress.outcomes_by_task = totals.group_by_task();
    }
    progress_by_queue_ = std::move(progress_by_queue);
    health_ = std::move(health);
    statuses_ = std::move(statuses);
}

std::string StatusScreen::format_screen(const std::vector<RunningCommand>& commands, Time now) const {
    std::string text = fmt::format("{} in {}", statuses_.empty() ? "No queues" : "Queues",
                                   escape_control_characters(health_.location));
    if (!statuses_.empty() && now - statuses_.front().now >= 3s)
        text += fmt::format(", counted {} ago", format_duration(now - statuses_.front().now));
    text += "\n" + format_issue_lines(health_.list_issues());
    for (const auto& [queue, error] : health_.unreadable_queues) text += format_issue_lines({{error.what(), ""}});
    // Queues with entries come first, because the terminal may be too small for all.
    for (const bool has_entries : {true, false}) {
        for (const QueueStatus& status : statuses_) {
            if ((status.pending_count > 0) != has_entries) continue;
            text += format_queue_heading(status) + format_issue_lines(status.issues) +
                    format_task_progress(status, progress_by_queue_.at(status.queue).outcomes_by_task) +
                    format_running_commands(status.queue, commands, now) + format_latest_failures(status, now);
        }
    }
    return text;
}

}  // namespace ctq::report
