#include "coordination/lock_holder.hpp"
#include "entry/escape.hpp"
#include "report/json_writer.hpp"
#include "report/status.hpp"
#include "report/store_health.hpp"

namespace ctq::report {
namespace {

void write_ticket_fields(JsonWriter& json, const Ticket& ticket) {
    json.write_field("number", ticket.number);
    json.write_field("state", to_string(ticket.state));
    json.write_field("command", to_string(ticket.holder.kind));
    json.write_field("holder", ticket.holder.description);
    json.write_field("owner", ticket.holder.owner ? std::optional(ticket.holder.owner->pid) : std::nullopt);
    json.write_field("since", ticket.holder.acquired_at);
    json.write_field("until", ticket.holder.expires_at);
}

void write_blocker_fields(JsonWriter& json, const QueueStatus& status) {
    json.write_key("ticket");
    if (status.get_active_ticket() == nullptr) {
        json.write_value(nullptr);
    } else {
        json.write_object([&] { write_ticket_fields(json, *status.get_active_ticket()); });
    }
    json.write_key("dspace_locks").write_object_array(status.state.dspace_locks, [&](const DspaceLock& lock) {
        json.write_field("name", lock.name);
        json.write_field("since", lock.locked_at);
    });
    json.write_field("paused", status.is_paused());
    json.write_field("paused_until", status.is_paused() ? status.state.paused_until : std::nullopt);
    json.write_key("running").write_object_array(status.running_entries, [&](const RunningEntry& running_entry) {
        json.write_field("task", running_entry.task);
        json.write_field("object", unescape_object(running_entry.object));
        json.write_field("server", running_entry.server.empty() ? std::nullopt : std::optional(running_entry.server));
        json.write_field("since", running_entry.started_at);
        json.write_field("pid", running_entry.pid == 0 ? std::nullopt : std::optional(running_entry.pid));
    });
    json.write_field("retrying", status.retrying_count);
    json.write_field("next_retry", status.next_retry_at);
    json.write_field("barred", status.barred_count);
    json.write_field("delayed", status.delayed_count);
    json.write_field("next_delayed", status.next_delayed_at);
    json.write_field("outside_window", status.closed_window.has_value());
    json.write_key("paused_tasks").write_object_array(status.paused_tasks, [&](const auto& paused_task) {
        json.write_field("task", paused_task.first);
        json.write_field("since", paused_task.second.paused_at);
        json.write_field("errors", paused_task.second.consecutive_errors);
        json.write_field("next_probe", paused_task.second.probe_at);
    });
    json.write_key("fence");
    if (const Fence* fence = status.get_blocking_fence()) {
        json.write_object([&] {
            json.write_field("tasks", fence->tasks);
            json.write_field("object", unescape_object(fence->object));
            json.write_field("held_back", fence->blocked_count);
        });
    } else {
        json.write_value(nullptr);
    }
}

void write_activity_fields(JsonWriter& json, const QueueStatus& status) {
    const Activity& activity = status.activity;
    json.write_field("finished_last_day", sum_hourly_counts(activity.finished_by_hour));
    json.write_field("failed_last_day", sum_hourly_counts(activity.failed_by_hour));
    json.write_field("entries_per_second", activity.entries_per_second);
    json.write_field("seconds_to_drain", status.drain_time);
    json.write_field("history_bytes", status.history_bytes);
    json.write_key("run_times").write_object_array(activity.run_times, [&](const TaskRunTimes& times) {
        json.write_field("task", times.task);
        json.write_field("runs", times.run_count);
        json.write_field("median_seconds", times.median);
        json.write_field("p95_seconds", times.p95);
    });
}

}  // namespace

void print_json(const Sink& sink, const StoreHealth& health, const std::vector<QueueStatus>& statuses) {
    JsonWriter json(sink);
    for (const QueueStatus& status : statuses) {
        json.write_line([&] {
            json.write_field("queue", status.queue);
            json.write_field("location", health.location);
            json.write_field("pending", status.pending_count);
            json.write_field("unique", status.unique_count);
            json.write_key("tasks").write_object_array(status.backlog_by_task, [&](const auto& task_backlog) {
                json.write_field("task", task_backlog.first);
                json.write_field("pending", task_backlog.second.current_count);
                json.write_field("remaining", task_backlog.second.remaining_count);
            });
            json.write_field("oldest_seconds", status.get_oldest_entry_age());
            json.write_field("failed", status.failed_count);
            json.write_field("rejected", status.rejected_count);
            json.write_field("bad_lines", status.invalid_line_count);
            write_blocker_fields(json, status);
            write_activity_fields(json, status);
            std::vector<HealthIssue> issues = health.list_issues();
            issues.append_range(status.issues);
            json.write_key("troubles").write_object_array(issues, [&](const HealthIssue& issue) {
                json.write_field("what", issue.description);
                json.write_field("remedy", issue.remedy);
                json.write_field("serious", issue.is_serious);
            });
        });
    }
}

}  // namespace ctq::report
