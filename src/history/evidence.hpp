#pragma once

#include <optional>
#include <string_view>

#include "ctq/event.hpp"
#include "util/text.hpp"

// The rules by which coverage, rolling audits and incidents interpret one event. They apply to the object on the
// event's own line, so the result for an item of a DSpace collection counts like that of an entry.

namespace ctq::history {

/// What an event shows about one task on the event's object.
enum class Evidence {
    success,       ///< a worker ran the task, and it succeeded
    release,       ///< the holder of a ticket removed an entry with the task
    failure,       ///< the task, or an earlier one in the entry's list, failed finally
    error,         ///< the task, or an earlier one in the entry's list, ended in an error and is retried
    inconclusive,  ///< the task ran, and gave no verdict
    destruction,   ///< another task ran, which is destructive
};

/// A later event time than the current time plus this was recorded under a wrong clock.
inline constexpr Duration max_clock_skew = 1h;

/// True for a verdict against the object, and for an error or a kill that is not retried.
bool is_final_failure(const Event& event);

/// True if `event` is a run of `task`, or an error or failure of an earlier task in a list that contains `task`.
bool concerns_task(const Event& event, std::string_view task);
/// An empty `tasks` stands for all tasks.
bool concerns_any_task(const Event& event, const StringList& tasks);

/// Returns nothing if `event` says nothing about `task`.
std::optional<Evidence> classify_event(const Event& event, std::string_view task, const TaskEffects& effects);

}  // namespace ctq::history
