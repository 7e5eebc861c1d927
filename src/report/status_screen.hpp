#pragma once

#include <map>
#include <string>
#include <vector>

#include "history/segment_stats.hpp"
#include "report/status.hpp"
#include "report/store_health.hpp"

namespace ctq::report {

/// The content of `ctq status --watch`, which accumulates over successive statuses.
class StatusScreen {
public:
    /// The value of `StatusOptions::latest_failure_count` for the statuses.
    static constexpr size_t max_failure_rows = 3;

    /// Replaces the statuses, and reads each queue's progress from its history.
    void update_statuses(QueueInspector& store, StoreHealth health, std::vector<QueueStatus> statuses);
    /// Returns the lines of the screen, with control characters escaped. Only headings begin in the first column.
    /// `commands` and `now` may be more recent than the statuses.
    std::string format_screen(const std::vector<RunningCommand>& commands, Time now) const;

private:
    struct QueueProgress {
        /// When the oldest entry was enqueued, as first seen after the queue was empty.
        Time started_at = infinite_future;
        bool is_drained = true;
        /// The outcomes since `started_at`.
        std::map<std::string, history::OutcomeCounts> outcomes_by_task;
    };

    StoreHealth health_;
    std::vector<QueueStatus> statuses_;
    std::map<std::string, QueueProgress> progress_by_queue_;
};

}  // namespace ctq::report
