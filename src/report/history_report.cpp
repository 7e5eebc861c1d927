#include "report/history_report.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "entry/task_list.hpp"
#include "history/failed_list.hpp"
#include "report/csv_writer.hpp"
#include "report/json_writer.hpp"
#include "report/table.hpp"
#include "util/duration.hpp"

namespace ctq::report {
namespace {

/// Returns a table of `rows`, with a column for each outcome whose total is not 0.
std::string format_outcome_table(const std::vector<HistoryReport::Row>& rows) {
    history::OutcomeCounts total_counts;
    for (const HistoryReport::Row& row : rows) total_counts.add_counts(row.counts);
    std::vector<StringList> table{{"queue", "task", "day"}};
    for (const HistoryReport::Row& row : rows) table.push_back({row.queue, row.task, format_date(row.day)});
    for (size_t outcome_index = 0; outcome_index < entry_outcome_count; ++outcome_index) {
        if (total_counts.outcomes.at(outcome_index) == 0) continue;
        table.front().emplace_back(outcome_names.at(outcome_index));
        for (size_t i = 0; i < rows.size(); ++i)
            table[i + 1].push_back(std::to_string(rows[i].counts.outcomes.at(outcome_index)));
    }
    for (const auto& [name, percent] : {std::pair{"median", 50U}, {"p95", 95U}}) {
        table.front().emplace_back(name);
        for (size_t i = 0; i < rows.size(); ++i) {
            const history::DurationHistogram& times = rows[i].counts.times;
            table[i + 1].push_back(times.buckets.empty() ? "-" : format_run_time(times.get_percentile(percent)));
        }
    }
    return format_table(table, "lll" + std::string(table.front().size() - 3, 'r'));
}

}  // namespace

void HistoryReport::load_history(QueueInspector& store, const TaskEffects& effects, const history::Query& query,
                                 const WarningHandler& warn) {
    const auto is_task_selected = [&](std::string_view task) {
        return tasks.empty() || std::ranges::contains(tasks, task);
    };
    store.inspect_queues(queues, QueueParts::history, [&](const std::string& queue) {
        history::SegmentStats totals;
        history::Reader reader(store, queue, query, warn);
        if (query.matches_entry) {
            // The stored statistics of a segment cover all of its entries.
            while (const Event* event = reader.read_next()) totals.add_events(*event);
        } else {
            reader.aggregate_stats(
                [](Time) { return 0; },
                [&](const history::SegmentStats& partial_totals) { totals.add_stats(partial_totals); });
        }
        const auto first_row_index = static_cast<ptrdiff_t>(rows.size());
        for (const auto& [day, counts_by_task] : totals.days) {
            for (const auto& [task, counts] : counts_by_task) {
                if (is_task_selected(task)) rows.push_back({queue, task, day, counts});
            }
        }
        std::stable_sort(rows.begin() + first_row_index, rows.end(),
                         [](const Row& left, const Row& right) { return left.task < right.task; });

        history::for_each_open_failure(store, queue, effects, warn, [&](const Event& failure) {
            if (!std::ranges::any_of(split_task_list(failure.entry.tasks()), is_task_selected)) return;
            if (query.matches_entry && !query.matches_entry(failure.entry)) return;
            std::string& record = failures.emplace_back(queue).record;
            append_event_record(record, failure);
            record.pop_back();
        });
    });
}

void HistoryReport::for_each_failure(const std::function<void(const std::string&, const Event&)>& visit_failure) const {
    EventParser parser;
    for (const auto& [queue, record] : failures) visit_failure(queue, parser.parse(RecordReader(record)));
}

void print_text(const Sink& sink, const HistoryReport& report) {
    sink(report.rows.empty() ? "no outcomes\n" : format_outcome_table(report.rows));
    sink(fmt::format("\n{}\n", format_count(report.failures.size(), "open failure", "open failures")));
    report.for_each_failure([&](const std::string& queue, const Event& failure) {
        sink(escape_control_characters(fmt::format("  {}  {}  {}  {}\n", format_timestamp(failure.time), queue,
                                                   failure.entry.object(), format_event_summary(failure))));
    });
}

void print_json(const Sink& sink, const HistoryReport& report) {
    JsonWriter json(sink);
    for (const HistoryReport::Row& row : report.rows) {
        json.write_line([&] {
            json.write_field("queue", row.queue);
            json.write_field("task", row.task);
            json.write_field("day", format_date(row.day));
            for (size_t i = 0; i < entry_outcome_count; ++i)
                json.write_field(outcome_names.at(i), row.counts.outcomes.at(i));
            json.write_field("seconds", row.counts.times.get_total().sum);
            json.write_field("median_seconds", row.counts.times.get_percentile(50));
            json.write_field("p95_seconds", row.counts.times.get_percentile(95));
        });
    }
    report.for_each_failure([&](const std::string& queue, const Event& failure) {
        json.write_line([&] {
            json.write_field("queue", queue);
            json.write_field("state", "failed");
            json.write_event_fields(failure);
        });
    });
}

void print_csv(const Sink& sink, const HistoryReport& report) {
    CsvWriter csv(sink);
    csv.write_header(fmt::format("queue,task,day,{},seconds,median_seconds,p95_seconds",
                                 fmt::join(std::span(outcome_names).first(entry_outcome_count), ",")));
    for (const auto& [queue, task, day, counts] : report.rows) {
        csv << queue << task << format_date(day);
        for (size_t i = 0; i < entry_outcome_count; ++i) csv << counts.outcomes.at(i);
        (csv << counts.times.get_total().sum << counts.times.get_percentile(50) << counts.times.get_percentile(95))
            .end_row();
    }
}

}  // namespace ctq::report
