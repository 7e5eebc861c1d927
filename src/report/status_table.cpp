#include <fmt/color.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "coordination/lock_holder.hpp"
#include "os/system.hpp"
#include "report/status.hpp"
#include "report/store_health.hpp"
#include "report/table.hpp"
#include "util/duration.hpp"

namespace ctq::report {
namespace {

constexpr size_t max_running_rows = 10;
constexpr size_t max_task_rows = 20;

std::string apply_style(const fmt::text_style& style, const std::string& text) {
    static const bool use_colour =
        os::is_terminal(os::standard_output) && !os::get_env("NO_COLOR") && os::get_env("TERM") != "dumb";
    return use_colour ? fmt::format(style, "{}", text) : text;
}

/// `prefix` precedes the description.
std::string format_health_issue(const std::string& prefix, const HealthIssue& issue) {
    const auto colour = fmt::fg(issue.is_serious ? fmt::terminal_color::red : fmt::terminal_color::yellow);
    const std::string line = fmt::format("{} {}{}", issue.is_serious ? '!' : '-', prefix, issue.description);
    return apply_style(colour, escape_control_characters(line)) + "\n" +
           (issue.remedy.empty() ? "" : fmt::format("    {}\n", escape_control_characters(issue.remedy)));
}

std::string format_health_issues(const StoreHealth& health, const std::vector<QueueStatus>& statuses) {
    std::string text;
    for (const HealthIssue& issue : health.list_issues()) text += format_health_issue("", issue);
    for (const bool is_serious : {true, false}) {
        for (const QueueStatus& status : statuses) {
            for (const HealthIssue& issue : status.issues) {
                if (issue.is_serious == is_serious) text += format_health_issue(status.queue + ": ", issue);
            }
        }
    }
    return text.empty() ? text : text + "\n";
}

std::string format_overview(const std::vector<QueueStatus>& statuses) {
    std::vector<StringList> rows{{"QUEUE", "PENDING", "UNIQUE", "OLDEST", "FAILED", "REJECTED", "DONE/24H", "STATE"}};
    for (const QueueStatus& status : statuses) {
        rows.push_back({status.queue, std::to_string(status.pending_count), std::to_string(status.unique_count),
                        status.get_oldest_entry_age() ? format_duration(*status.get_oldest_entry_age()) : "-",
                        std::to_string(status.failed_count), std::to_string(status.rejected_count),
                        std::to_string(sum_hourly_counts(status.activity.finished_by_hour)),
                        format_state_summary(status)});
    }
    const std::string table = format_table(rows, "lrrrrrrl");
    const size_t header_length = table.find('\n');
    return apply_style(fmt::emphasis::bold, table.substr(0, header_length)) + table.substr(header_length);
}

std::string format_sparkline(const HourlyCounts& hourly_counts) {
    constexpr std::array<std::string_view, 9> bars{"·", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const uint64_t max_count = std::max<uint64_t>(*std::ranges::max_element(hourly_counts), 1);
    std::string line;
    for (const uint64_t count : hourly_counts) line += bars.at((count * 8 + max_count - 1) / max_count);
    return fmt::format("{}  {} in the last day", line, sum_hourly_counts(hourly_counts));
}

void add_task_rows(const QueueStatus& status, std::vector<StringList>& rows) {
    size_t task_count = 0;
    for (const auto& [task, backlog] : status.backlog_by_task) {
        if (backlog.current_count > 0 && ++task_count <= max_task_rows)
            rows.push_back({"at " + task, format_entry_count(backlog.current_count)});
    }
    if (task_count > max_task_rows)
        rows.push_back({"and at", format_count(task_count - max_task_rows, "other task", "other tasks")});
}

void add_blocker_rows(const QueueStatus& status, std::vector<StringList>& rows) {
    if (const Ticket* ticket = status.get_active_ticket()) {
        rows.push_back({"ticket", fmt::format("{}, {}", ticket->number,
                                              describe_holder(ticket->holder, ticket->state, status.now))});
    }
    for (const DspaceLock& lock : status.state.dspace_locks) {
        rows.push_back({lock.name, fmt::format("DSpace's, for {}", format_duration(status.now - lock.locked_at))});
    }
    for (const RunningEntry& running_entry :
         std::span(status.running_entries).first(std::min(status.running_entries.size(), max_running_rows))) {
        rows.push_back(
            {"running",
             fmt::format(
                 "{} {}{}, for {}{}{}", running_entry.task, running_entry.object,
                 running_entry.server.empty() ? "" : " on " + running_entry.server,
                 format_duration(status.now - running_entry.started_at),
                 running_entry.pid == 0 ? "" : fmt::format(", process {}", running_entry.pid),
                 running_entry.is_persistent ? " (persistent: it must flush its output after each answer)" : "")});
    }
    if (status.running_entries.size() > max_running_rows)
        rows.push_back({"running", fmt::format("{} more", status.running_entries.size() - max_running_rows)});
    if (status.next_retry_at) {
        const std::string due_text =
            status.next_retry_at <= status.now ? "now" : "in " + format_duration(*status.next_retry_at - status.now);
        rows.push_back({"backing off", fmt::format("{}, the first due {}; to run them now: ctq-worker {} --now",
                                                   format_entry_count(status.retrying_count), due_text,
                                                   quote_for_shell(status.queue))});
    }
    if (status.next_delayed_at)
        rows.push_back({"delayed", fmt::format("{}, the first due in {}", format_entry_count(status.delayed_count),
                                               format_duration(*status.next_delayed_at - status.now))});
}

void add_activity_rows(const QueueStatus& status, std::vector<StringList>& rows) {
    const Activity& activity = status.activity;
    if (activity.entries_per_second) {
        rows.push_back({"finished", format_sparkline(activity.finished_by_hour)});
        rows.push_back({"failed", format_sparkline(activity.failed_by_hour)});
        rows.push_back({"rate", format_throughput(*activity.entries_per_second)});
    }
    if (status.drain_time)
        rows.push_back({"to drain", fmt::format("about {}{}", format_duration(*status.drain_time),
                                                status.blocked_count == 0
                                                    ? ""
                                                    : fmt::format(", without {} that cannot run now",
                                                                  format_entry_count(status.blocked_count)))});
    if (status.history_bytes > 0) rows.push_back({"history", format_size(status.history_bytes)});
    for (const TaskRunTimes& times : activity.run_times) {
        rows.push_back(
            {times.task, fmt::format("median {}, 95th percentile {}, over {}", format_run_time(times.median),
                                     format_run_time(times.p95), format_count(times.run_count, "run", "runs"))});
    }
}

}  // namespace

std::string format_state_summary(const QueueStatus& status) {
    StringList parts;
    if (status.is_paused()) parts.emplace_back("paused");
    if (const Ticket* ticket = status.get_active_ticket()) {
        parts.push_back(ticket->holder.kind == HolderKind::worker
                            ? "worker"
                            : fmt::format("ticket {} ({})", ticket->number, to_string(ticket->state)));
    }
    if (!status.state.dspace_locks.empty()) parts.emplace_back("DSpace lock");
    if (!status.running_entries.empty()) parts.push_back(fmt::format("{} running", status.running_entries.size()));
    if (status.retrying_count > 0) parts.push_back(fmt::format("{} backing off", status.retrying_count));
    if (status.delayed_count > 0) parts.push_back(fmt::format("{} delayed", status.delayed_count));
    if (!status.paused_tasks.empty()) parts.emplace_back("task paused");
    if (status.closed_window) parts.emplace_back("outside its window");
    if (status.get_blocking_fence() != nullptr) parts.emplace_back("fence");
    if (status.barred_count > 0) parts.push_back(fmt::format("{} barred", status.barred_count));
    return parts.empty() ? "free" : fmt::format("{}", fmt::join(parts, ", "));
}

std::string format_throughput(double entries_per_second) {
    return fmt::format("{:.{}f} entries a minute", entries_per_second * 60, entries_per_second < 1 ? 1 : 0);
}

std::string format_status_table(const StoreHealth& health, const std::vector<QueueStatus>& statuses,
                                bool include_activity) {
    std::string text =
        format_health_issues(health, statuses) + fmt::format("{} in {}\n", statuses.empty() ? "No queues" : "Queues",
                                                             escape_control_characters(health.location));
    if (!statuses.empty()) text += format_overview(statuses);
    for (const QueueStatus& status : statuses) {
        std::vector<StringList> rows;
        add_task_rows(status, rows);
        add_blocker_rows(status, rows);
        if (include_activity) add_activity_rows(status, rows);
        if (!rows.empty())
            text += fmt::format("\n{}\n{}", apply_style(fmt::emphasis::bold, escape_control_characters(status.queue)),
                                indent_lines(format_table(rows, "ll"), "  "));
    }
    return text;
}

}  // namespace ctq::report
