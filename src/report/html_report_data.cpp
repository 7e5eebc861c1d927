#include <algorithm>

#include "history/evidence.hpp"
#include "history/reader.hpp"
#include "report/html_report.hpp"

namespace ctq::report {
namespace {

RunClass classify_run(const Event& event) {
    if (history::starts_incident(event)) return RunClass::failed;
    if (event.outcome == Outcome::success) return RunClass::succeeded;
    return event.outcome == Outcome::error ? RunClass::error : RunClass::other;
}

HtmlReport::Executor get_executor(const Event& event) {
    if (event.outcome == Outcome::released) return {.releasing_account = std::string(event.account)};
    return {std::string(event.host), std::string(event.server), std::string(event.program),
            std::string(event.command_digest)};
}

void add_run(HtmlReport& report, const std::string& queue, const Event& event) {
    const auto class_index = static_cast<size_t>(classify_run(event));
    ++report.total_counts.at(class_index);
    ++report.counts_by_day[std::chrono::floor<std::chrono::days>(event.time)].at(class_index);
    HtmlReport::TaskRuns& task_runs = report.runs_by_task[{queue, std::string(event.task)}];
    ++task_runs.counts.at(class_index);
    if (event.run_time > 0us) task_runs.times.add_runs(event.run_time);
    ++report.run_count_by_executor[get_executor(event)];
}

}  // namespace

void HtmlReport::load_history(QueueInspector& store, const TaskEffects& effects, const WarningHandler& warn) {
    const auto is_selected = [&](const Event& event) {
        if (!event.has_run() || (coverage != nullptr && !coverage->inventory().find_index(event.entry))) return false;
        if (matches_entry && !matches_entry(event.entry)) return false;
        return history::concerns_any_task(event, tasks);
    };
    for (const std::string& queue : queues) {
        history::Reader reader(store, queue, {.since = since, .until = until, .matches_filter = is_selected}, warn);
        head_by_queue[queue] = reader.get_head_position();
        while (const Event* event = reader.read_next()) add_run(*this, queue, *event);
    }
    incidents = history::find_incidents(
        store, effects, queues,
        {.since = since, .until = until, .includes_earlier_open_failures = true, .matches_failure = is_selected}, warn);
}

}  // namespace ctq::report
