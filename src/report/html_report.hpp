#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "history/coverage.hpp"
#include "history/incidents.hpp"
#include "history/segment_stats.hpp"

namespace ctq::report {

/// Each run is in exactly one class. `error` is an error that is retried, and `failed` is an incident.
enum class RunClass { succeeded, other, error, failed };
/// Indexed by `RunClass`.
using RunCounts = std::array<uint64_t, 4>;

/// The data of the HTML page. All its counts come from the same events: the runs of `tasks` from `since` to `until`,
/// and with `coverage`, only those on objects of its inventory.
struct HtmlReport {
    struct TaskRuns {
        RunCounts counts{};
        history::DurationHistogram times;
    };
    /// Who ran a task. All fields are empty for an outcome that format 1 or 2 recorded.
    struct Executor {
        std::string host;
        std::string server;
        std::string program;
        std::string command_digest;
        /// Set instead of the others for a release.
        std::string releasing_account;

        auto operator<=>(const Executor&) const = default;
    };

    Time created_at;
    std::string_view ctq_version;
    StringList queues;
    /// Empty selects all tasks.
    StringList tasks;
    /// If set, it selects the entries.
    std::function<bool(const Entry&)> matches_entry;
    Time since;
    Time until = infinite_future;
    const history::Coverage* coverage = nullptr;
    /// With `coverage`, the maximum age of a success that counts as ok.
    Duration within{};
    /// The reasons why the report may be incomplete.
    std::set<std::string> warnings;

    // `load_history` sets these.
    RunCounts total_counts{};
    std::map<history::Day, RunCounts> counts_by_day;
    /// By queue and task.
    std::map<std::pair<std::string, std::string>, TaskRuns> runs_by_task;
    std::map<Executor, uint64_t> run_count_by_executor;
    std::map<std::string, ChainPosition> head_by_queue;
    /// They include the open failures from before `since`.
    std::vector<history::Incident> incidents;

    void load_history(QueueInspector& store, const TaskEffects& effects, const WarningHandler& warn);
};

/// Prints a self-contained page.
void print_html(const Sink& sink, const HtmlReport& report);

}  // namespace ctq::report
