#include "report/coverage_report.hpp"

#include <fmt/ranges.h>

#include "entry/escape.hpp"
#include "report/csv_writer.hpp"
#include "report/json_writer.hpp"
#include "report/metric_label.hpp"
#include "util/duration.hpp"

namespace ctq::report {

using history::Coverage;

void print_text(const Sink& sink, const Coverage& coverage) {
    for (size_t i = 0; i < coverage.size(); ++i) {
        const Coverage::Row row = coverage.get_row(i);
        sink(fmt::format("{:<10}  {:<24}  {}{}\n", to_string(row.state),
                         row.last_success ? format_timestamp(*row.last_success) : "-", row.object,
                         row.reason ? fmt::format("  ({})", to_string(*row.reason)) : ""));
    }
    const auto [ok_count, overdue_count, unverified_count, never_count, failed_count] = coverage.count_by_state();
    sink(fmt::format("{}: {} ok, {} overdue, {} failed, {} never, {} unverified\n",
                     format_count(coverage.size(), "object", "objects"), ok_count, overdue_count, failed_count,
                     never_count, unverified_count));
}

void print_json(const Sink& sink, const Coverage& coverage) {
    JsonWriter json(sink);
    for (size_t i = 0; i < coverage.size(); ++i) {
        const Coverage::Row row = coverage.get_row(i);
        json.write_line([&] {
            json.write_field("object", unescape_object(row.object));
            json.write_hex_if_not_utf8(row.object);
            json.write_field("state", to_string(row.state));
            json.write_field("last_success", row.last_success);
            json.write_field("reason", row.reason.transform([](Coverage::Reason reason) { return to_string(reason); }));
        });
    }
    const Coverage::StateCounts counts = coverage.count_by_state();
    json.write_line([&] {
        json.write_key("totals").write_object([&] {
            json.write_field("objects", coverage.size());
            for (size_t i = 0; i < counts.size(); ++i) json.write_field(Coverage::state_names.at(i), counts.at(i));
        });
    });
}

void print_csv(const Sink& sink, const Coverage& coverage) {
    CsvWriter csv(sink);
    csv.write_header("object,state,last_success,reason");
    for (size_t i = 0; i < coverage.size(); ++i) {
        const Coverage::Row row = coverage.get_row(i);
        csv << unescape_object(row.object) << to_string(row.state) << row.last_success.value_or(epoch)
            << (row.reason ? to_string(*row.reason) : "");
        csv.end_row();
    }
}

void print_metrics(const Sink& sink, const Coverage& coverage, Time created_at) {
    const auto format_label = [](const StringList& names) {
        return escape_label_value(fmt::to_string(fmt::join(names, ",")));
    };
    const std::string labels = fmt::format(R"(queue="{}",task="{}")", format_label(coverage.scope().queues),
                                           format_label(coverage.scope().tasks));
    sink("# HELP ctq_coverage_objects Objects of the inventory, by state.\n# TYPE ctq_coverage_objects gauge\n");
    const Coverage::StateCounts counts = coverage.count_by_state();
    for (size_t i = 0; i < counts.size(); ++i)
        sink(fmt::format("ctq_coverage_objects{{{},state=\"{}\"}} {}\n", labels, Coverage::state_names.at(i),
                         counts.at(i)));
    sink(
        "# HELP ctq_coverage_timestamp_seconds When the coverage was computed.\n"
        "# TYPE ctq_coverage_timestamp_seconds gauge\n");
    sink(fmt::format("ctq_coverage_timestamp_seconds{{{}}} {}\n", labels,
                     std::chrono::floor<std::chrono::seconds>(created_at).time_since_epoch().count()));
}

}  // namespace ctq::report
