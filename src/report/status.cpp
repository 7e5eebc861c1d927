#include "report/status.hpp"

#include <algorithm>
#include <cstring>

#include "coordination/lock_holder.hpp"
#include "coordination/server_health.hpp"
#include "entry/duplicate_filter.hpp"
#include "entry/task_list.hpp"
#include "history/event.hpp"
#include "history/failed_list.hpp"
#include "history/reader.hpp"
#include "history/segment_loader.hpp"
#include "os/system.hpp"
#include "report/drain_time.hpp"
#include "util/duration.hpp"
#include "util/lines.hpp"
#include "util/text.hpp"

namespace ctq::report {
namespace {

void update_minimum(std::optional<Time>& minimum, Time candidate) {
    if (!minimum || candidate < *minimum) minimum = candidate;
}

/// Accumulates the blocks of one `scan_pending` into a `QueueStatus`.
class EntryCounter {
public:
    EntryCounter(QueueStatus& status, const Config& config, const StoreState& store_state)
        : status_(status), paused_tasks_(store_state.paused_tasks), filter_(config.get_filter_rules(status.queue)) {
        const std::vector<Barrier>& barriers = store_state.barriers;
        for (const Barrier& barrier : barriers) {
            // A live worker's barrier only marks a running task, so it does not count as barring entries.
            const bool is_running_task =
                barrier.holder.kind == HolderKind::worker && is_release_imminent(barrier, status.now);
            if (!is_running_task && barrier.key.kind == BarrierKey::Kind::object) {
                const bool is_unkillable = barrier.holder.kind == HolderKind::unkillable_command;
                if (is_unkillable) unkillable_processes_.push_back(barrier.holder.description);
                barred_objects_.emplace(barrier.key.name, StringHashMap::get_fingerprint(barrier.key.name),
                                        is_unkillable ? static_cast<uint32_t>(unkillable_processes_.size()) : 0);
            }
        }
        for (const auto& [name, task] : config.tasks) {
            const auto is_server_unavailable = [&, &task = task](const std::string& server) {
                return store_state.server_health.is_unavailable(server, task.command_arguments.front());
            };
            if (!task.servers.empty() && std::ranges::all_of(task.servers, is_server_unavailable))
                tasks_without_server_.insert(name);
        }
    }

    bool count_block(std::span<ScannedEntry> block) {
        const auto decisions = filter_.classify_block(block);
        for (size_t i = 0; i < block.size(); ++i) {
            update_oldest_entry(block[i]);
            if (block[i].job_state != nullptr) count_job_state(block[i]);
            if (decisions[i].is_duplicate) continue;
            const bool may_be_blocked = !barred_objects_.empty() || !tasks_without_server_.empty() ||
                                        !paused_tasks_.empty() || !backoff_objects_.empty();
            count_backlog(block[i], may_be_blocked && count_if_blocked(block[i]));
            if (status_.fence || decisions[i].is_fence) update_fence(block[i]);
        }
        status_.pending_count += block.size();
        status_.unique_count = filter_.delivered_count();
        return true;
    }

private:
    void count_backlog(const ScannedEntry& pending, bool is_blocked) {
        const uint32_t task_index = pending.job_state != nullptr ? pending.job_state->task_index : 0;
        if (pending.entry.tasks() != last_tasks_) {
            last_tasks_ = pending.entry.tasks();
            last_backlogs_.clear();
            for (const std::string_view task : split_task_list(last_tasks_))
                last_backlogs_.push_back(&status_.backlog_by_task[std::string(task)]);
        }
        for (size_t i = task_index; i < last_backlogs_.size(); ++i) {
            TaskBacklog& backlog = *last_backlogs_[i];
            backlog.current_count += i == task_index ? 1 : 0;
            ++backlog.remaining_count;
            backlog.unblocked_count += is_blocked ? 0 : 1;
        }
    }

    /// Returns true if `pending` is blocked.
    bool count_if_blocked(const ScannedEntry& pending) {
        const bool is_barred = count_if_barred(pending.entry);
        const bool is_task_blocked = collect_blocked_tasks(pending.entry.tasks());
        const bool is_blocked = !pending.is_running && (is_barred || is_task_blocked ||
                                                        backoff_objects_.find(pending.entry.object()) != nullptr);
        if (is_blocked) ++status_.blocked_count;
        return is_blocked;
    }

    bool count_if_barred(const Entry& entry) {
        const uint32_t* process_number = barred_objects_.find(entry.object());
        if (process_number == nullptr) return false;
        ++status_.barred_count;
        if (*process_number > 0)
            status_.unkillable_processes.try_emplace(unkillable_processes_[*process_number - 1], entry.object());
        return true;
    }

    /// Adds those of `tasks` that are paused or have no server to `status_`. Returns true if there are any.
    bool collect_blocked_tasks(std::string_view tasks) {
        bool is_blocked = false;
        for (const std::string_view task : split_task_list(tasks)) {
            const auto unserved_task = tasks_without_server_.find(task);
            const auto paused_task = paused_tasks_.find(task);
            if (unserved_task != tasks_without_server_.end()) status_.tasks_without_server.insert(*unserved_task);
            if (paused_task != paused_tasks_.end()) status_.paused_tasks.insert(*paused_task);
            is_blocked |= unserved_task != tasks_without_server_.end() || paused_task != paused_tasks_.end();
        }
        return is_blocked;
    }

    /// Called for the first fence entry and every unique entry after it. Entries with the fence's task list belong to
    /// the fence until another task list appears; from there on, all are blocked.
    void update_fence(const ScannedEntry& pending) {
        if (!status_.fence) status_.fence = {std::string(pending.entry.tasks()), std::string(pending.entry.object())};
        Fence& fence = *status_.fence;
        if (fence.blocked_count > 0 || pending.entry.tasks() != fence.tasks) {
            ++fence.blocked_count;
        } else if (pending.job_state != nullptr) {
            fence.is_running |= pending.job_state->running_since.has_value();
            fence.is_backing_off |= pending.job_state->retry_at.has_value();
        }
    }

    /// Without a recorded enqueue time, the ticket field counts if it is a time that has passed.
    void update_oldest_entry(const ScannedEntry& pending) {
        if (pending.enqueued_at != infinite_future)
            return update_minimum(status_.oldest_entry_time, pending.enqueued_at);
        const Entry& entry = pending.entry;
        // Submit times have 13 digits, so a byte comparison with `oldest_ticket_` rejects most of them without parsing.
        const std::string_view ticket = entry.ticket_field();
        if (ticket.size() == oldest_ticket_.size() &&
            std::memcmp(ticket.data(), oldest_ticket_.data(), oldest_ticket_.size()) >= 0)
            return;
        const Time submit_time = entry.get_submit_time().value_or(infinite_future);
        if (submit_time > status_.now)
            return update_minimum(status_.oldest_entry_time, std::min(status_.state.nonempty_since, status_.now));
        ticket.copy(oldest_ticket_.data(), oldest_ticket_.size());
        update_minimum(status_.oldest_entry_time, submit_time);
    }

    void count_job_state(const ScannedEntry& pending) {
        const Entry& entry = pending.entry;
        const JobState& job_state = *pending.job_state;
        if (pending.is_running) {
            status_.running_entries.push_back({std::string(entry.get_task(job_state.task_index)),
                                               std::string(entry.object()), job_state.server,
                                               job_state.running_since.value(), std::string(entry.line())});
        } else if (job_state.retry_at.has_value()) {
            if (job_state.retry_at > status_.now)
                backoff_objects_.emplace(entry.object(), StringHashMap::get_fingerprint(entry.object()), 0);
            ++status_.retrying_count;
            update_minimum(status_.next_retry_at, *job_state.retry_at);
        }
    }

    QueueStatus& status_;
    const std::map<std::string, CircuitBreakerState, std::less<>>& paused_tasks_;
    DuplicateFilter filter_;
    /// The task list of the last unique entry, which the next one usually shares, and the backlog of each of its tasks.
    std::string last_tasks_;
    std::vector<TaskBacklog*> last_backlogs_;
    StringHashMap backoff_objects_;
    /// The value is a 1-based index into `unkillable_processes_`, or 0 if the barrier has another kind of holder.
    StringHashMap barred_objects_;
    StringList unkillable_processes_;
    std::set<std::string, std::less<>> tasks_without_server_;
    /// The lowest ticket field so far that is a submit time. The initial value sorts after all digits.
    std::array<char, 13> oldest_ticket_{'\x7f'};
};

/// Sets `activity`, `history_bytes`, `history_warnings` and `corrupt_segments` of `status` from the last 24 hours of
/// the history.
void read_activity(QueueInspector& store, QueueStatus& status) {
    Activity& activity = status.activity;
    const auto get_age_in_hours = [&](Time time) { return std::max(status.now - time, 0ms) / 1h; };
    history::SegmentStats daily_totals;
    StringList warnings;
    history::Reader reader(store, status.queue, {.since = status.now - 24h + 1ms},
                           [&](const std::string& warning) { warnings.push_back(warning); });
    // The reader reports pruning and gaps when it is opened. Its later warnings repeat `reader.problems()`.
    status.history_warnings = warnings;
    reader.aggregate_stats(get_age_in_hours, [&](const history::SegmentStats& partial_totals) {
        const size_t hour_index =
            activity.finished_by_hour.size() - 1 - static_cast<size_t>(get_age_in_hours(partial_totals.first_time));
        for (const auto& [date, tasks] : partial_totals.days) {
            for (const auto& [task, counts] : tasks) {
                activity.finished_by_hour.at(hour_index) += counts.finished;
                activity.failed_by_hour.at(hour_index) += counts.failed;
            }
        }
        daily_totals.add_stats(partial_totals);
    });
    activity.entries_per_second = daily_totals.busy_period.get_rate();
    for (const auto& [task, counts] : daily_totals.group_by_task()) {
        if (const uint64_t run_count = counts.times.get_total().run_count)
            activity.run_times.push_back(
                {task, run_count, counts.times.get_percentile(50), counts.times.get_percentile(95)});
    }
    status.history_bytes = reader.get_size_bytes();
    for (const history::IntegrityProblem& problem : reader.problems())
        status.corrupt_segments.try_emplace(problem.segment, problem.description);
}

/// Adds the problems of the newest segments to `status.corrupt_segments`. Their number is limited, so that the time
/// does not grow with the history.
void verify_recent_history(QueueInspector& store, QueueStatus& status) {
    constexpr uint64_t max_segment_count = 8;
    const auto storage = store.open_history(status.queue);
    history::SegmentLoader loader(*storage, [&](const history::IntegrityProblem& problem) {
        status.corrupt_segments.try_emplace(problem.segment, problem.description);
    });
    const uint64_t end_number = loader.index().end;
    const uint64_t first_number = std::max(loader.index().first, end_number - std::min(end_number, max_segment_count));
    for (uint64_t number = first_number; number < end_number; ++number) loader.load_text(number);
}

/// Sets `failed_count` and `latest_failures` of `status`. A corrupt record counts as a failure, because it may have
/// been one.
void read_failures(const Source& source, const TaskEffects& effects, size_t latest_failure_count, QueueStatus& status) {
    const auto failed_list =
        history::load_failed_list(source, effects,
                                  {.on_corrupt_record = [&](std::string_view) { ++status.failed_count; },
                                   .keep_records = latest_failure_count > 0});
    status.failed_count += failed_list.size();
    if (latest_failure_count == 0) return;
    failed_list.for_each_failure([&](const Event& failure, const history::FailedList::Item& /*item*/) {
        status.latest_failures.push_back(
            {failure.time, std::string(failure.entry.object()), format_event_summary(failure)});
        if (status.latest_failures.size() > latest_failure_count) status.latest_failures.pop_front();
    });
}

uint64_t count_lines(const Source& source) {
    uint64_t line_count = 0;
    for_each_line(source, [&](std::string_view) { ++line_count; }, 0);
    return line_count;
}

/// Sets the process fields of `status.running_entries`, and `status.orphaned_commands`, from `commands`. Returns false
/// if an entry that started within the last second has no PID, as its worker may not have published it yet.
bool attach_processes(QueueStatus& status, const std::vector<RunningCommand>& commands) {
    std::map<std::string_view, const RunningCommand*> command_by_line;
    status.orphaned_commands.clear();
    for (const RunningCommand& command : commands) {
        if (command.queue != status.queue || command.has_ended) continue;
        if (command.is_orphan) status.orphaned_commands.push_back(command);
        for (const std::string& line : command.entries) command_by_line[line] = &command;
    }
    bool is_complete = true;
    for (RunningEntry& running_entry : status.running_entries) {
        const auto match = command_by_line.find(running_entry.line);
        if (match != command_by_line.end()) {
            running_entry.pid = match->second->pid;
            running_entry.server = match->second->server;
            running_entry.is_persistent = match->second->is_persistent;
        }
        is_complete &= running_entry.pid != 0 || status.now - running_entry.started_at > 1s;
    }
    return is_complete;
}

}  // namespace

size_t QueueStatus::count_serious_issues() const {
    return static_cast<size_t>(std::ranges::count_if(issues, &HealthIssue::is_serious));
}

const Fence* QueueStatus::get_blocking_fence() const {
    // If nothing is running, backing off or barred, the queue is waiting for a worker, not for the fence.
    const bool is_blocking =
        fence && (fence->is_running || fence->is_backing_off || !running_entries.empty() || barred_count > 0);
    return is_blocking && fence->blocked_count > 0 ? &*fence : nullptr;
}

QueueStatus collect_queue_status(QueueInspector& store, const Config& config, const std::string& queue,
                                 StoreState& store_state, const StatusOptions& options) {
    QueueStatus status{.queue = queue, .now = store.now(), .state = store.get_queue_state(queue)};
    if (const auto window = config.get_queue_config(queue).window; window && !window->is_open(status.now))
        status.closed_window = window;
    store.scan_delayed(queue, [&](std::span<ScannedEntry> block) {
        status.delayed_count += block.size();
        if (!block.empty()) update_minimum(status.next_delayed_at, block.front().job_state->retry_at.value());
        return true;
    });
    EntryCounter counter(status, config, store_state);
    status.invalid_line_count = store.scan_pending_with_enqueue_times(
        queue, [&](std::span<ScannedEntry> block) { return counter.count_block(block); }, ignore);
    if (!attach_processes(status, store_state.commands)) {
        os::sleep_for(3 * publish_delay);
        store_state.commands = store_state.worker_registry.list_running_commands();
        attach_processes(status, store_state.commands);
    }
    read_failures(store.read_list(queue, SideList::failed), config.effects, options.latest_failure_count, status);
    status.rejected_count = count_lines(store.read_list(queue, SideList::rejected));
    status.state_problems = store.find_state_problems(queue);
    read_activity(store, status);
    status.drain_time = estimate_drain_time(status, config);
    if (options.verifies_recent_history) verify_recent_history(store, status);
    find_health_issues(status, options.max_age);
    return status;
}

}  // namespace ctq::report
