#include "coordination/lock_holder.hpp"
#include "os/system.hpp"
#include "report/metric_label.hpp"
#include "report/status.hpp"
#include "report/store_health.hpp"
#include "util/text.hpp"

namespace ctq::report {
namespace {

template <class DurationType>
double to_seconds(DurationType duration) {
    return std::max(std::chrono::duration<double>(duration).count(), 0.0);
}

template <class Item>
double get_max_age_seconds(const std::vector<Item>& items, Time Item::* start_time, Time now) {
    double max_age = 0;
    for (const auto& item : items) max_age = std::max(max_age, to_seconds(now - item.*start_time));
    return max_age;
}

double get_ticket_age_seconds(const QueueStatus& status) {
    const Ticket* ticket = status.get_active_ticket();
    return ticket == nullptr || ticket->holder.kind == HolderKind::worker
               ? 0
               : to_seconds(status.now - ticket->holder.acquired_at);
}

}  // namespace

void print_metrics(const Sink& sink, const StoreHealth& health, const std::vector<QueueStatus>& statuses) {
    const auto write_line = [&](const std::string& text) { sink(text + "\n"); };
    const auto write_metric_header = [&](std::string_view name, std::string_view help) {
        write_line(fmt::format("# HELP ctq_{0} {1}\n# TYPE ctq_{0} gauge", name, help));
    };
    const auto write_gauge = [&](std::string_view name, std::string_view help,
                                 const std::function<double(const QueueStatus&)>& get_value) {
        write_metric_header(name, help);
        for (const QueueStatus& status : statuses)
            write_line(
                fmt::format(R"(ctq_{}{{queue="{}"}} {})", name, escape_label_value(status.queue), get_value(status)));
    };
    const auto write_store_gauge = [&](std::string_view name, std::string_view help, uint64_t value) {
        write_metric_header(name, help);
        write_line(fmt::format("ctq_{} {}", name, value));
    };
    write_store_gauge("status_timestamp_seconds", "Unix time at which these metrics were written.",
                      static_cast<uint64_t>(os::now().time_since_epoch() / 1s));
    write_store_gauge("config_errors", "Errors in the configuration that stop a worker.", health.config_errors.size());
    write_store_gauge("directory_missing", "1 if the queue directory does not exist.",
                      health.is_directory_missing ? 1 : 0);
    if (health.available_bytes) {
        write_store_gauge("disk_full", "1 if a file system with queues is out of space or inodes.",
                          health.full_directories.empty() ? 0 : 1);
        write_store_gauge("disk_available_bytes", "Least free space of the file systems with queues.",
                          *health.available_bytes);
    }

    write_gauge("queue_unreadable", "1 if the queue cannot be read, and so has no other metric.",
                [](const QueueStatus&) { return 0; });
    for (const std::string& queue : get_keys(health.unreadable_queues))
        write_line(fmt::format(R"(ctq_queue_unreadable{{queue="{}"}} 1)", escape_label_value(queue)));
    write_gauge("serious_issues", "Issues of the queue that make ctq status --check fail.",
                &QueueStatus::count_serious_issues);
    write_gauge("corrupt_history_segments", "Recent history segments that are corrupt, changed or missing.",
                [](const QueueStatus& status) { return status.corrupt_segments.size(); });
    write_gauge("pending_entries", "Entries in the queue.", &QueueStatus::pending_count);
    write_gauge("unique_entries", "Entries that are not duplicates.", &QueueStatus::unique_count);
    write_gauge("running_entries", "Entries whose task is running.",
                [](const QueueStatus& status) { return status.running_entries.size(); });
    write_gauge("retrying_entries", "Entries that wait for another attempt.", &QueueStatus::retrying_count);
    write_gauge("barred_entries", "Entries whose object has a barrier.", &QueueStatus::barred_count);
    write_gauge("delayed_entries", "Entries that join the queue later.", &QueueStatus::delayed_count);
    write_gauge("paused_tasks", "Tasks with entries here that are paused after errors.",
                [](const QueueStatus& status) { return status.paused_tasks.size(); });
    write_gauge("failed_entries", "Entries on the failed list.", &QueueStatus::failed_count);
    write_gauge("rejected_lines", "Invalid lines, on the rejected list or still in the files.",
                [](const QueueStatus& status) { return status.rejected_count + status.invalid_line_count; });
    write_gauge("history_bytes", "Size of the history as it is stored.", &QueueStatus::history_bytes);
    write_gauge("paused", "1 if the queue is paused.", &QueueStatus::is_paused);
    write_gauge("oldest_entry_age_seconds", "Age of the oldest entry, or 0.",
                [](const QueueStatus& status) { return to_seconds(status.get_oldest_entry_age().value_or(0ms)); });
    write_gauge("ticket_age_seconds", "Age of a ticket that is not a worker's, or 0.", get_ticket_age_seconds);
    write_gauge("dspace_lock_age_seconds", "Age of DSpace's oldest lock, or 0.", [](const QueueStatus& status) {
        return get_max_age_seconds(status.state.dspace_locks, &DspaceLock::locked_at, status.now);
    });
    write_gauge("running_task_age_seconds", "Age of the oldest running task, or 0.", [](const QueueStatus& status) {
        return get_max_age_seconds(status.running_entries, &RunningEntry::started_at, status.now);
    });
    write_gauge("finished_last_hour_entries", "Entries that finished in the last hour.",
                [](const QueueStatus& status) { return status.activity.finished_by_hour.back(); });

    for (const auto& [name, percentile_member] :
         {std::pair{"task_median_seconds", &TaskRunTimes::median}, {"task_p95_seconds", &TaskRunTimes::p95}}) {
        write_metric_header(name, "Run time of a task for one entry, over the last day.");
        for (const QueueStatus& status : statuses) {
            for (const TaskRunTimes& times : status.activity.run_times) {
                write_line(fmt::format(R"(ctq_{}{{queue="{}",task="{}"}} {})", name, escape_label_value(status.queue),
                                       escape_label_value(times.task), to_seconds(times.*percentile_member)));
            }
        }
    }
}

}  // namespace ctq::report
