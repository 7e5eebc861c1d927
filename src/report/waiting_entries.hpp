#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ctq/coordinator.hpp"
#include "ctq/queue_inspector.hpp"
#include "util/schedule.hpp"

namespace ctq::report {

/// An entry that cannot start yet for a reason other than its position in the queue.
struct WaitingEntry {
    std::string line;
    /// The task that it runs next.
    std::string task;
    /// "delayed", "backing off", "barred", "task paused" or "outside window".
    std::string_view state;
    uint32_t attempt_count = 0;
    /// Unset for a barrier without an expiry time.
    std::optional<Time> due_at;
    std::string reason;
};

struct WaitingQuery {
    std::string queue;
    std::optional<TimeWindow> window;
    std::function<bool(const Entry&)> matches_entry;
    size_t limit = SIZE_MAX;
};

/// Returns the waiting entries that `query` selects, in queue order, and then the delayed ones.
std::vector<WaitingEntry> find_waiting_entries(QueueInspector& store, Coordinator& coordinator,
                                               const WaitingQuery& query, const WarningHandler& warn);
void print_waiting_entries(const Sink& sink, const std::vector<WaitingEntry>& entries, Time now, bool as_json);

}  // namespace ctq::report
