#pragma once

#include <array>
#include <chrono>
#include <deque>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "coordination/circuit_breaker_state.hpp"
#include "coordination/server_health.hpp"
#include "coordination/worker_registry.hpp"
#include "ctq/coordinator.hpp"
#include "ctq/queue_inspector.hpp"

// The data that `ctq status` collects about a queue, and its output as a table, JSON and Prometheus metrics.

namespace ctq::report {

struct RunningEntry {
    std::string task;
    std::string object;
    std::string server;
    Time started_at;
    /// The entry's line, by which its command is found.
    std::string line;
    /// 0 if unknown.
    int64_t pid = 0;
    bool is_persistent = false;
};

struct TaskRunTimes {
    std::string task;
    size_t run_count = 0;
    std::chrono::microseconds median{};
    std::chrono::microseconds p95{};
};

using HourlyCounts = std::array<uint64_t, 24>;

inline uint64_t sum_hourly_counts(const HourlyCounts& hourly_counts) {
    return std::accumulate(hourly_counts.begin(), hourly_counts.end(), uint64_t{0});
}

/// Statistics from the last 24 hours of the history.
struct Activity {
    /// Entry counts. The last element covers the most recent hour.
    HourlyCounts finished_by_hour{};
    HourlyCounts failed_by_hour{};
    /// The throughput during the latest busy period.
    std::optional<double> entries_per_second;
    std::vector<TaskRunTimes> run_times;
};

struct HealthIssue {
    std::string description;
    std::string remedy;
    /// True if it makes `status --check` exit 1. Other issues only explain why no entry starts.
    bool is_serious = true;
};

/// A request with `affects_others`, which blocks the entries after it.
struct Fence {
    std::string tasks;
    std::string object;
    /// The number of unique entries that wait for it.
    uint64_t blocked_count = 0;
    bool is_running = false;
    bool is_backing_off = false;
};

/// The numbers of a queue's unique entries that have yet to finish one task.
struct TaskBacklog {
    /// The entries that are running the task, or run it next.
    uint64_t current_count = 0;
    /// Also includes the entries that are at an earlier task of their list.
    uint64_t remaining_count = 0;
    /// The part of `remaining_count` that is not in `QueueStatus::blocked_count`.
    uint64_t unblocked_count = 0;
};

struct FailureSummary {
    Time time;
    std::string object;
    std::string description;
};

struct QueueStatus {
    std::string queue;
    Time now;
    QueueState state;
    uint64_t pending_count = 0;
    uint64_t unique_count = 0;
    std::map<std::string, TaskBacklog> backlog_by_task;
    std::optional<Time> oldest_entry_time;
    std::vector<RunningEntry> running_entries;
    uint64_t retrying_count = 0;
    std::optional<Time> next_retry_at;
    uint64_t barred_count = 0;
    uint64_t delayed_count = 0;
    std::optional<Time> next_delayed_at;
    /// The unique entries that cannot start now: they or an earlier entry for their object are backing off or barred,
    /// or their task is paused or has no available server.
    uint64_t blocked_count = 0;
    /// The paused tasks that have entries in this queue.
    std::map<std::string, CircuitBreakerState, std::less<>> paused_tasks;
    /// The queue's window, if that is closed now.
    std::optional<TimeWindow> closed_window;
    /// Commands of this queue whose worker has died.
    std::vector<RunningCommand> orphaned_commands;
    /// The first fence in the queue.
    std::optional<Fence> fence;
    /// Maps the description of each process that could not be killed to one object that it keeps barred.
    std::map<std::string, std::string> unkillable_processes;
    /// Pending tasks all of whose servers are unavailable.
    std::set<std::string> tasks_without_server;
    uint64_t failed_count = 0;
    /// The end of the failed list, oldest first. See `StatusOptions::latest_failure_count`.
    std::deque<FailureSummary> latest_failures;
    /// The lines on the rejected list.
    uint64_t rejected_count = 0;
    /// The invalid lines that are still in the queue's files.
    uint64_t invalid_line_count = 0;
    Activity activity;
    /// The result of `estimate_drain_time`.
    std::optional<Duration> drain_time;
    uint64_t history_bytes = 0;
    /// The reasons why `activity` may be incomplete.
    StringList history_warnings;
    /// Maps the number of each history segment that was found corrupt, changed or missing to its description.
    std::map<uint64_t, std::string> corrupt_segments;
    std::vector<StateProblem> state_problems;
    std::vector<HealthIssue> issues;

    bool is_paused() const { return state.paused_until > now; }
    size_t count_serious_issues() const;
    /// Returns null if no ticket holds the queue.
    const Ticket* get_active_ticket() const {
        return state.ticket && !has_ended(state.ticket->state) ? &*state.ticket : nullptr;
    }
    std::optional<Duration> get_oldest_entry_age() const {
        return oldest_entry_time ? std::optional(std::max(now - *oldest_entry_time, 0ms)) : std::nullopt;
    }
    /// Returns null unless `fence` is blocking entries now.
    const Fence* get_blocking_fence() const;
};

/// The store-wide state, which is read once for all queues.
struct StoreState {
    explicit StoreState(Coordinator& coordinator)
        : barriers(coordinator.list_barriers()),
          server_health(barriers),
          paused_tasks(CircuitBreakerStore(coordinator.get_shared_state()).list_paused_tasks()),
          worker_registry(coordinator),
          commands(worker_registry.list_running_commands()) {}

    std::vector<Barrier> barriers;
    ServerHealthSnapshot server_health;
    std::map<std::string, CircuitBreakerState, std::less<>> paused_tasks;
    WorkerRegistry worker_registry;
    std::vector<RunningCommand> commands;
};

struct StatusOptions {
    /// An entry, ticket, lock or command that is older is a serious issue.
    Duration max_age{};
    /// Whether to read the newest history segments in full, to find corruption that their metadata does not show.
    bool verifies_recent_history = false;
    /// The maximum size of `QueueStatus::latest_failures`.
    size_t latest_failure_count = 0;
};

/// May refresh `store_state.commands`.
QueueStatus collect_queue_status(QueueInspector& store, const Config& config, const std::string& queue,
                                 StoreState& store_state, const StatusOptions& options);
/// Appends to `status.issues`, based on the other members of `status`.
void find_health_issues(QueueStatus& status, Duration max_age);

struct StoreHealth;

/// Returns who holds the queue and what its entries wait for, as in "worker, 2 running".
std::string format_state_summary(const QueueStatus& status);
/// Returns text such as "120 entries a minute".
std::string format_throughput(double entries_per_second);

/// Returns text with user data escaped, and with colour sequences if standard output is a terminal.
std::string format_status_table(const StoreHealth& health, const std::vector<QueueStatus>& statuses,
                                bool include_activity);
void print_json(const Sink& sink, const StoreHealth& health, const std::vector<QueueStatus>& statuses);
void print_metrics(const Sink& sink, const StoreHealth& health, const std::vector<QueueStatus>& statuses);

}  // namespace ctq::report
