#pragma once

#include <string>
#include <vector>

#include "history/reader.hpp"

namespace ctq::report {

/// The number of leading `Outcome` values that apply to an entry. The others apply to a whole queue, and are not
/// counted.
inline constexpr size_t entry_outcome_count = static_cast<size_t>(Outcome::killed) + 1;

/// The outcomes by task and day, and the open failures.
struct HistoryReport {
    struct Row {
        std::string queue;
        std::string task;
        history::Day day;
        history::OutcomeCounts counts;
    };
    struct Failure {
        std::string queue;
        std::string record;
    };

    StringList queues;
    /// Empty selects all tasks.
    StringList tasks;
    /// Sorted by queue, task and day.
    std::vector<Row> rows;
    /// The unresolved failures, including those outside the time range.
    std::vector<Failure> failures;

    /// Loads `rows` and `failures` for `queues` and `tasks`. `query.matches_entry` also selects the failures.
    void load_history(QueueInspector& store, const TaskEffects& effects, const history::Query& query,
                      const WarningHandler& warn);
    void for_each_failure(const std::function<void(const std::string& queue, const Event&)>& visit_failure) const;
};

void print_text(const Sink& sink, const HistoryReport& report);
void print_json(const Sink& sink, const HistoryReport& report);
void print_csv(const Sink& sink, const HistoryReport& report);

}  // namespace ctq::report
