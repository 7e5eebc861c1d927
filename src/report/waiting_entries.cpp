#include "report/waiting_entries.hpp"

#include <map>

#include "coordination/circuit_breaker_state.hpp"
#include "coordination/lock_holder.hpp"
#include "history/reader.hpp"
#include "report/drain_time.hpp"
#include "report/json_writer.hpp"
#include "report/table.hpp"
#include "util/duration.hpp"

namespace ctq::report {
namespace {

constexpr std::string_view backing_off_state = "backing off";

/// Sets the `reason` of each of `entries` that is backing off to that of its latest attempt in the history.
void add_last_reasons(QueueInspector& store, const std::string& queue, std::vector<WaitingEntry>& entries) {
    // The maximum back-off is about a week, so the latest attempt is under 8 days old.
    history::Query query{.since = store.now() - 24h * 8};
    std::multimap<std::string_view, WaitingEntry*> entries_by_line;
    for (WaitingEntry& entry : entries) {
        if (entry.state != backing_off_state) continue;
        query.objects.emplace(Entry(entry.line).object());
        entries_by_line.emplace(entry.line, &entry);
    }
    if (entries_by_line.empty()) return;
    history::Reader reader(store, queue, std::move(query), ignore);
    while (const Event* event = reader.read_next()) {
        const auto match = entries_by_line.find(event->entry.line());
        if (match != entries_by_line.end() && event->is_task_outcome()) match->second->reason = event->reason;
    }
}

}  // namespace

std::vector<WaitingEntry> find_waiting_entries(QueueInspector& store, Coordinator& coordinator,
                                               const WaitingQuery& query, const WarningHandler& warn) {
    const Time now = store.now();
    std::map<std::string, Barrier, std::less<>> barriers;
    for (Barrier& barrier : coordinator.list_barriers()) {
        if (barrier.key.kind == BarrierKey::Kind::object) barriers[barrier.key.name] = barrier;
    }
    const auto paused_tasks = CircuitBreakerStore(coordinator.get_shared_state()).list_paused_tasks();
    std::optional<Time> window_opens_at;
    if (query.window && !query.window->is_open(now)) window_opens_at = find_window_transition(*query.window, now);

    std::vector<WaitingEntry> waiting_entries;
    const auto collect_entry = [&](const ScannedEntry& pending) {
        const auto barrier = barriers.find(pending.entry.object());
        // A running entry holds its barrier itself, so later entries for its object are queued, not barred.
        if (pending.is_running && barrier != barriers.end()) barriers.erase(barrier);
        if (pending.is_running || !query.matches_entry(pending.entry)) return;

        const JobState job_state = pending.job_state == nullptr ? JobState() : *pending.job_state;
        const std::string_view task = pending.entry.get_task(job_state.task_index);
        const auto add_entry = [&](std::string_view state, std::optional<Time> due_at, std::string reason) {
            waiting_entries.push_back({std::string(pending.entry.line()), std::string(task), state,
                                       job_state.attempt_count, due_at, std::move(reason)});
        };
        if (pending.is_delayed || job_state.retry_at > now) {
            add_entry(pending.is_delayed ? "delayed" : backing_off_state, job_state.retry_at, "");
        } else if (barrier != barriers.end()) {
            const auto& [key, holder, state] = barrier->second;
            add_entry("barred", holder.expires_at, "its barrier was " + describe_holder(holder, state, now));
        } else if (const auto paused_task = paused_tasks.find(task); paused_task != paused_tasks.end()) {
            add_entry("task paused", std::nullopt, paused_task->second.describe_pause(task, now));
        } else if (window_opens_at) {
            add_entry("outside window", window_opens_at, "the queue's window is " + query.window.value().to_string());
        }
    };
    const auto collect_block = [&](std::span<ScannedEntry> block) {
        for (const ScannedEntry& pending : block) {
            if (waiting_entries.size() == query.limit) return false;
            collect_entry(pending);
        }
        return true;
    };
    store.scan_pending(query.queue, collect_block, warn);
    store.scan_delayed(query.queue, collect_block);
    add_last_reasons(store, query.queue, waiting_entries);
    return waiting_entries;
}

void print_waiting_entries(const Sink& sink, const std::vector<WaitingEntry>& entries, Time now, bool as_json) {
    JsonWriter json(sink);
    std::vector<StringList> rows{{"STATE", "ATTEMPTS", "DUE", "TASK", "ENTRY", "REASON"}};
    for (const WaitingEntry& entry : entries) {
        if (!as_json) {
            const std::string due_text = !entry.due_at ? "-"
                                                       : fmt::format("{} (in {})", format_timestamp(*entry.due_at),
                                                                     format_duration(*entry.due_at - now));
            rows.push_back({std::string(entry.state), std::to_string(entry.attempt_count), due_text, entry.task,
                            entry.line, entry.reason});
            continue;
        }
        json.write_line([&] {
            json.write_entry_fields(Entry(entry.line));
            json.write_field("task", entry.task);
            json.write_field("state", entry.state);
            json.write_field("attempts", entry.attempt_count);
            json.write_field("due", entry.due_at);
            json.write_field("reason", entry.reason);
        });
    }
    if (rows.size() > 1) sink(format_table(std::move(rows), "lrllll"));
}

}  // namespace ctq::report
