#include "history/evidence.hpp"

#include "entry/task_list.hpp"

#include <algorithm>

namespace ctq::history {
namespace {

bool is_error_or_kill(const Event& event) {
    return event.outcome == Outcome::error || event.outcome == Outcome::killed;
}

/// True if `task` comes after the event's own task in the entry's list.
bool precedes_task(const Event& event, std::string_view task) {
    auto tasks = split_task_list(event.entry.tasks());
    return std::ranges::contains(std::ranges::find(tasks, event.task), tasks.end(), task);
}

}  // namespace

bool is_final_failure(const Event& event) {
    return event.outcome == Outcome::fail || (is_error_or_kill(event) && event.entry_state != EntryState::pending);
}

bool concerns_task(const Event& event, std::string_view task) {
    if (!event.has_entry() || !event.has_run()) return false;
    if (event.task == task || std::ranges::contains(split_task_list(event.task), task)) return true;
    return (is_final_failure(event) || is_error_or_kill(event)) && precedes_task(event, task);
}

bool concerns_any_task(const Event& event, const StringList& tasks) {
    return tasks.empty() ||
           std::ranges::any_of(tasks, [&](const std::string& task) { return concerns_task(event, task); });
}

std::optional<Evidence> classify_event(const Event& event, std::string_view task, const TaskEffects& effects) {
    if (!concerns_task(event, task)) {
        if (event.has_run() && effects.get_effects(event.task).destructive) return Evidence::destruction;
        return std::nullopt;
    }
    if (is_final_failure(event)) return Evidence::failure;
    if (is_error_or_kill(event)) return Evidence::error;
    if (event.outcome == Outcome::success) return Evidence::success;
    return event.outcome == Outcome::released ? Evidence::release : Evidence::inconclusive;
}

}  // namespace ctq::history
