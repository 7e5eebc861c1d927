#include "coordination/lock_holder.hpp"
#include "report/status.hpp"
#include "util/duration.hpp"

namespace ctq::report {
namespace {

void find_lock_and_age_issues(QueueStatus& status, Duration max_age) {
    const std::string quoted_queue = quote_for_shell(status.queue);
    const auto add_issue = [&](std::string description, std::string remedy, bool is_serious) {
        status.issues.push_back({std::move(description), std::move(remedy), is_serious});
    };
    const auto exceeds_max_age = [&](Time since) { return status.now - since > max_age; };

    // A live worker may hold its ticket indefinitely. If it hangs, the ages of its running task and of the entries
    // reveal that.
    const auto& ticket = status.state.ticket;
    if (ticket && (ticket->holder.kind != HolderKind::worker || has_ended(ticket->state))) {
        const bool is_too_old = exceeds_max_age(ticket->holder.acquired_at);
        if (is_too_old || has_ended(ticket->state) || ticket->state == HolderState::ownerless) {
            add_issue(fmt::format("ticket {} was {}", ticket->number,
                                  describe_holder(ticket->holder, ticket->state, status.now)),
                      "to free it: " + describe_ticket_remedy(status.queue, *ticket), is_too_old);
        }
    }
    for (const DspaceLock& lock : status.state.dspace_locks) {
        // A lock under 1 s old usually belongs to a writer that is about to release it.
        if (status.now - lock.locked_at < 1s && !exceeds_max_age(lock.locked_at)) continue;
        add_issue(fmt::format("DSpace has held {} for {}", lock.name, format_duration(status.now - lock.locked_at)),
                  fmt::format("if no dspace curate is running: ctq release {} --dspace-locks", quoted_queue),
                  exceeds_max_age(lock.locked_at));
    }
    if (status.is_paused())
        add_issue(describe_pause(*status.state.paused_until, status.now),
                  "to end the pause: ctq resume " + quoted_queue, false);
    if (status.barred_count > 0)
        add_issue(fmt::format("a barrier is up for {}", format_entry_count(status.barred_count)),
                  "to see who holds it: ctq barrier list", false);
    if (status.get_oldest_entry_age() > max_age) {
        add_issue(fmt::format("the oldest entry has waited {}", format_duration(*status.get_oldest_entry_age())),
                  status.issues.empty() && !ticket
                      ? "see what its reader last reported, or try: ctq-worker " + quoted_queue
                      : "",
                  true);
    }
}

void find_scheduling_issues(QueueStatus& status) {
    const std::string quoted_queue = quote_for_shell(status.queue);
    if (const auto& mutex_owner = status.state.mutex_owner;
        mutex_owner && (mutex_owner->is_stopped || status.now - mutex_owner->acquired_at > 2s)) {
        status.issues.push_back(
            {"nothing can be added to it now, because " + describe_mutex_owner(*mutex_owner, status.now),
             mutex_owner->is_stopped ? fmt::format("to let it go on: kill -CONT {}", mutex_owner->pid) : "",
             mutex_owner->is_stopped || status.now - mutex_owner->acquired_at > 1min});
    }
    if (const Fence* fence = status.get_blocking_fence()) {
        status.issues.push_back(
            {fmt::format(
                 "{} on {} affects other objects, so it is a fence: {} must wait until it has finished or failed",
                 fence->tasks, quote(fence->object), format_entry_count(fence->blocked_count)),
             fence->is_backing_off ? "it is backing off; to try it at once: ctq-worker " + quoted_queue + " --now" : "",
             false});
    }
    for (const auto& [task, breaker_state] : status.paused_tasks)
        status.issues.push_back(
            {breaker_state.describe_pause(task, status.now),
             fmt::format("to see why: ctq log {0} --last 5; to go on at once: ctq resume {0}", quoted_queue)});
    if (status.closed_window && status.pending_count > 0)
        status.issues.push_back(
            {fmt::format("workers start nothing here now, as its window is {}", status.closed_window->to_string()), "",
             false});
    for (const std::string& task : status.tasks_without_server)
        status.issues.push_back({fmt::format("task {} has no server left", task), "to see why: ctq servers"});
    for (const auto& [process, object] : status.unkillable_processes) {
        status.issues.push_back(
            {fmt::format("{} could not be ended, so {} stays barred", process, quote(object)),
             fmt::format("end it as root, and if the barrier stays: ctq barrier exit {}", quote_for_shell(object))});
    }
}

void find_hung_tasks(QueueStatus& status, Duration max_age) {
    const std::string quoted_queue = quote_for_shell(status.queue);
    // The entries of a batch share one command, which is identified by its start time and task.
    std::map<std::pair<Time, std::string>, std::vector<const RunningEntry*>> entries_by_command;
    for (const RunningEntry& running_entry : status.running_entries) {
        if (running_entry.is_persistent || status.now - running_entry.started_at > max_age)
            entries_by_command[{running_entry.started_at, running_entry.task}].push_back(&running_entry);
    }
    for (const auto& [command_key, batch_entries] : entries_by_command) {
        const RunningEntry& first_entry = *batch_entries.front();
        const Duration age = status.now - first_entry.started_at;
        if (age <= std::min<Duration>(max_age, 1min)) continue;
        status.issues.push_back(
            {fmt::format(
                 "{} has been running on {}{} for {}{}", first_entry.task, quote(first_entry.object),
                 batch_entries.size() > 1 ? fmt::format(" and {} more", batch_entries.size() - 1) : "",
                 format_duration(age),
                 first_entry.is_persistent
                     ? "; its answer may be stuck in a buffer, unless the command flushes its output after each line"
                     : ""),
             fmt::format("to see its output: ctq tail {0}; to end it: ctq kill {0} --object {1}", quoted_queue,
                         quote_for_shell(first_entry.object)),
             age > max_age});
    }
    for (const RunningCommand& orphan : status.orphaned_commands) {
        status.issues.push_back({fmt::format("{} is still running on {} as process {}, although its worker has died",
                                             orphan.task, orphan.describe_objects(), orphan.pid),
                                 fmt::format("to end it: ctq kill {} --object {}", quoted_queue,
                                             quote_for_shell(Entry(orphan.entries.front()).object())),
                                 status.now - orphan.started_at > max_age});
    }
}

void find_data_issues(QueueStatus& status) {
    const std::string quoted_queue = quote_for_shell(status.queue);
    for (const std::string& warning : status.history_warnings) status.issues.push_back({warning, "", false});
    for (const auto& [description, remedy] : status.state_problems) status.issues.push_back({description, remedy});
    if (!status.corrupt_segments.empty()) {
        const auto& [number, description] = *status.corrupt_segments.begin();
        const size_t other_count = status.corrupt_segments.size() - 1;
        status.issues.push_back(
            {fmt::format("segment {} of its history {}{}", number, description,
                         other_count == 0
                             ? ""
                             : ", and " + format_count(other_count, "other has", "others have") + " a problem"),
             fmt::format("to check all segments: ctq verify {}; then restore them from a backup", quoted_queue)});
    }
    for (const std::string& path : status.state.inaccessible_files) {
        status.issues.push_back(
            {fmt::format("the queue's owner cannot write to {}, so DSpace would lose its next entry", path),
             "as root: ctq release " + quoted_queue + " --stuck"});
    }
    if (status.failed_count > 0) {
        status.issues.push_back(
            {format_entry_count(status.failed_count) + " failed",
             fmt::format("to see why: ctq failed {0}; to run them again: ctq retry {0}", quoted_queue)});
    }
    if (status.rejected_count > 0) {
        status.issues.push_back(
            {format_count(status.rejected_count, "line was", "lines were") + " rejected",
             fmt::format("to see them: ctq failed {0} --rejected; to discard them: ctq cancel {0} --all --rejected",
                         quoted_queue)});
    }
    if (status.invalid_line_count > 0) {
        status.issues.push_back(
            {fmt::format("its files hold {}", format_count(status.invalid_line_count, "bad line", "bad lines")),
             fmt::format("to see them: ctq peek {} > /dev/null", quoted_queue)});
    }
}

}  // namespace

void find_health_issues(QueueStatus& status, Duration max_age) {
    // `find_lock_and_age_issues` gives its generic remedy only if no earlier function has found a cause.
    find_hung_tasks(status, max_age);
    find_scheduling_issues(status);
    find_lock_and_age_issues(status, max_age);
    find_data_issues(status);
}

}  // namespace ctq::report
