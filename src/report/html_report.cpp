#include "report/html_report.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "entry/escape.hpp"
#include "report/html_charts.hpp"
#include "report/html_writer.hpp"
#include "report/incident_report.hpp"
#include "util/duration.hpp"
#include "util/sha256.hpp"

namespace ctq::report {
namespace {

using history::Coverage;
using history::Incident;

// These limits keep the page small enough to mail and to print, for any number of objects and events.
constexpr size_t max_rows_per_state = 25;
/// It applies to the unresolved and to the resolved incidents separately.
constexpr size_t max_incident_rows = 100;
constexpr size_t max_executor_rows = 200;

/// Indexed by `Coverage::Reason`.
constexpr std::array<std::string_view, Coverage::reason_names.size()> reason_descriptions{
    "only released by a script", "an attempt ended in an error", "a destructive task has run since",
    "later events may have been lost", "its success is dated in the future"};

std::string format_minute(Time time) {
    return fmt::format("{} {}", format_date(time), format_timestamp(time).substr(11, 5));
}

std::string format_name_list(const StringList& names) {
    return escape_html(fmt::to_string(fmt::join(names, ", ")));
}

uint64_t sum_run_counts(const RunCounts& counts) {
    return std::accumulate(counts.begin(), counts.end(), uint64_t{0});
}

class HtmlPage {
public:
    HtmlPage(const Sink& sink, const HtmlReport& report) : html_(sink), report_(report) {
        for (const Incident& incident : report.incidents)
            (incident.is_resolved() ? resolved_incidents_ : unresolved_incidents_).push_back(&incident);
        for (auto* incidents : {&resolved_incidents_, &unresolved_incidents_})
            std::ranges::stable_sort(*incidents, std::greater(), &Incident::failed_at);
    }

    void print_page() const {
        write_heading();
        if (report_.coverage != nullptr) {
            const Coverage::StateCounts counts = report_.coverage->count_by_state();
            write_coverage_figures(counts);
            write_coverage_chart(html_, counts);
        } else {
            write_outcome_figures();
        }
        write_outcome_chart(html_, report_);
        write_source_table();
        write_incident_table();
        if (report_.coverage != nullptr) write_noncompliant_objects_table(*report_.coverage);
        write_task_table();
        write_executor_table();
        html_.write_line("</body></html>");
    }

private:
    void write_heading() const {
        html_.begin_page(fmt::format("{} report: {}", report_.coverage != nullptr ? "Coverage" : "Curation",
                                     format_name_list(report_.queues)));
        html_.write_line("<p class=note>{}, from {} to {}. Made on {} by ctq {}. Times are UTC.</p>",
                         report_.tasks.empty() ? "All tasks" : "Task " + format_name_list(report_.tasks),
                         report_.since == epoch ? "the start of the history" : format_minute(report_.since),
                         format_minute(std::min(report_.until, report_.created_at)), format_date(report_.created_at),
                         report_.ctq_version);
        for (const std::string& warning : report_.warnings)
            html_.write_line("<p class=warning>Incomplete: {}.</p>", escape_html(warning));
    }

    void write_figure(uint64_t count, std::string_view label, bool counts_failures = false) const {
        html_.write_line("<div{}><b>{}</b>{}</div>", counts_failures && count > 0 ? " class=failed" : "",
                         format_grouped_number(count), label);
    }

    void write_coverage_figures(const Coverage::StateCounts& counts) const {
        const auto [ok_count, overdue_count, unverified_count, never_count, failed_count] = counts;
        // Rounded down, so that 100% means every object.
        const uint64_t per_mille = ok_count * 1000 / report_.coverage->size();
        html_.write_line("<div class=figures><div><b>{}.{}%</b>ok within {}</div>", per_mille / 10, per_mille % 10,
                         format_duration(report_.within));
        write_figure(report_.coverage->size(), "objects");
        write_figure(overdue_count, "overdue");
        write_figure(unverified_count, "unverified");
        write_figure(never_count, "never done");
        write_figure(failed_count, "failed", true);
        html_.write_line("</div>");
    }

    void write_outcome_figures() const {
        const auto [success_count, other_count, error_count, failure_count] = report_.total_counts;
        html_.write_line("<div class=figures>");
        write_figure(sum_run_counts(report_.total_counts), "outcomes");
        write_figure(success_count, "succeeded");
        write_figure(error_count, "errors");
        write_figure(failure_count, "failures");
        write_figure(unresolved_incidents_.size(), "unresolved failures", true);
        html_.write_line("</div>");
    }

    void write_source_table() const {
        html_.write_line("<h2>Sources</h2>");
        html_.begin_table("<th>Source<th class=number>Size<th>SHA-256 digest");
        const auto write_row = [&](std::string_view name, uint64_t size, std::string_view unit, const Digest& digest) {
            html_.write_line("<tr><td>{}<td class=number>{} {}{}<td><code>{}</code>", name, format_grouped_number(size),
                             unit, size == 1 ? "" : "s", format_digest(digest));
        };
        if (report_.coverage != nullptr) {
            const history::Inventory& inventory = report_.coverage->inventory();
            write_row("Inventory", inventory.size(), "object", inventory.compute_digest());
        }
        for (const auto& [queue, head] : report_.head_by_queue) {
            const std::string name = "History of " + escape_html(queue);
            if (head.event_count > 0) {
                write_row(name, head.event_count, "event", head.digest);
            } else {
                html_.write_line("<tr><td>{}<td class=number>–<td>no chained events yet", name);
            }
        }
        html_.write_line("</table>");
    }

    void write_incident_table() const {
        html_.write_line("<h2>Incidents</h2>");
        if (report_.incidents.empty()) return html_.write_line("<p>None.</p>");
        const auto earlier_count = std::ranges::count_if(
            report_.incidents, [&](const Incident& incident) { return incident.failed_at < report_.since; });
        if (earlier_count > 0)
            html_.write_line("<p class=note>They include {} from before this period.</p>",
                             format_count(static_cast<uint64_t>(earlier_count), "open failure", "open failures"));
        html_.begin_table("<th>Failed<th style='width:24%'>Object<th style='width:42%'>Cause<th>Resolution");
        size_t row_count = 0;
        for (const auto* incidents : {&unresolved_incidents_, &resolved_incidents_}) {
            for (const Incident* incident : *incidents | std::views::take(max_incident_rows)) {
                write_incident_row(*incident);
                ++row_count;
            }
        }
        html_.write_line("<tr class=total><td>Total<td colspan=3>{}, of which {} unresolved</table>",
                         format_grouped_number(report_.incidents.size()),
                         format_grouped_number(unresolved_incidents_.size()));
        write_omitted_count(report_.incidents.size() - row_count, "ctq report --incidents");
    }

    void write_incident_row(const Incident& incident) const {
        EventParser parser;
        const Event& failure = incident.parse_failure(parser);
        html_.write_line("<tr><td class=fixed>{}<td>{}", format_minute(failure.time),
                         escape_html(unescape_object(failure.entry.object())));
        if (report_.queues.size() > 1) html_.write_line("<div class=note>in {}</div>", escape_html(incident.queue));
        html_.write_line("<td>{}", escape_html(format_event_summary(failure)));
        // The output of a command can name any object, also one outside the inventory.
        if (report_.coverage == nullptr && !failure.output.empty())
            html_.write_line("<pre>{}</pre>", escape_html(failure.output));
        html_.write_line("<td{}>{}", incident.is_resolved() ? "" : " class=failed",
                         escape_html(describe_resolution(incident)));
        if (incident.resolved_at) html_.write_line("<div class=note>{}</div>", format_minute(*incident.resolved_at));
        if (!incident.comment.empty()) html_.write_line("<div><q>{}</q></div>", escape_html(incident.comment, 2000));
    }

    void write_noncompliant_objects_table(const Coverage& coverage) const {
        // Each reason for `unverified` is sampled like a state of its own. The worst state comes first.
        std::map<std::pair<Coverage::State, std::optional<Coverage::Reason>>, std::vector<Coverage::Row>,
                 std::greater<>>
            rows_by_state;
        size_t total_count = 0;
        for (size_t i = 0; i < coverage.size(); ++i) {
            const Coverage::Row row = coverage.get_row(i);
            if (row.state == Coverage::State::ok) continue;
            rows_by_state[{row.state, row.reason}].push_back(row);
            ++total_count;
        }
        if (total_count == 0) return;
        html_.write_line("<h2>Objects that need attention</h2>");
        html_.begin_table("<th>Object<th>State<th>Last success");
        size_t omitted_count = 0;
        for (auto& [state, rows] : rows_by_state) {
            std::ranges::stable_sort(rows, {}, &Coverage::Row::last_success);
            for (const Coverage::Row& row : rows | std::views::take(max_rows_per_state)) {
                write_object_row(escape_html(unescape_object(row.object)), row,
                                 row.last_success ? format_minute(*row.last_success) : "–");
            }
            if (rows.size() <= max_rows_per_state) continue;
            const size_t remaining_count = rows.size() - max_rows_per_state;
            write_object_row(fmt::format("<em>and {} more</em>", format_grouped_number(remaining_count)), rows.front(),
                             "");
            omitted_count += remaining_count;
        }
        html_.write_line("<tr class=total><td>Total<td colspan=2>{}</table>", format_grouped_number(total_count));
        write_omitted_count(omitted_count, "ctq report --csv");
    }

    void write_object_row(std::string_view object_html, const Coverage::Row& row, std::string_view last_success) const {
        html_.write_line(
            "<tr><td>{}<td class='fixed{}'>{}{}<td class=fixed>{}", object_html,
            row.state == Coverage::State::failed ? " failed" : "", to_string(row.state),
            row.reason ? fmt::format(": {}", reason_descriptions.at(static_cast<size_t>(*row.reason))) : "",
            last_success);
    }

    void write_task_table() const {
        if (report_.runs_by_task.empty()) return;
        html_.write_line("<h2>Tasks</h2>");
        html_.begin_table(
            "<th>Queue<th>Task<th class=number>Succeeded<th class=number>Other<th class=number>Errors"
            "<th class=number>Failures<th class=number>Median time");
        for (const auto& [name, runs] : report_.runs_by_task) {
            html_.write_line("<tr><td>{}<td>{}", escape_html(name.first), escape_html(name.second));
            write_count_cells(runs.counts);
            html_.write_line("<td class=number>{}",
                             runs.times.buckets.empty() ? "–" : format_run_time(runs.times.get_percentile(50)));
        }
        html_.write_line("<tr class=total><td colspan=2>Total");
        write_count_cells(report_.total_counts);
        html_.write_line("<td></table>");
    }

    void write_count_cells(const RunCounts& counts) const {
        for (size_t i = 0; i < counts.size(); ++i) {
            const bool has_failures = i == static_cast<size_t>(RunClass::failed) && counts.at(i) > 0;
            html_.write_line("<td class='number{}'>{}", has_failures ? " failed" : "",
                             format_grouped_number(counts.at(i)));
        }
    }

    void write_executor_table() const {
        const auto& executors = report_.run_count_by_executor;
        if (executors.empty()) return;
        html_.write_line("<h2>Hosts and programs</h2>");
        html_.begin_table("<th>Host<th>Program<th>Command digest<th class=number>Outcomes");
        for (const auto& [executor, run_count] : executors | std::views::take(max_executor_rows)) {
            if (!executor.releasing_account.empty()) {
                html_.write_line("<tr><td colspan=3>released by a script of {}",
                                 escape_html(executor.releasing_account));
            } else {
                html_.write_line("<tr><td>{}{}<td>{}<td><code>{}</code>",
                                 executor.host.empty() ? "not recorded" : escape_html(executor.host),
                                 executor.server.empty() ? "" : ", on server " + escape_html(executor.server),
                                 escape_html(executor.program), escape_html(executor.command_digest, 16));
            }
            html_.write_line("<td class=number>{}", format_grouped_number(run_count));
        }
        html_.write_line("<tr class=total><td colspan=3>Total<td class=number>{}</table>",
                         format_grouped_number(sum_run_counts(report_.total_counts)));
        write_omitted_count(executors.size() - std::min(executors.size(), max_executor_rows), "ctq log --csv");
    }

    void write_omitted_count(size_t omitted_count, std::string_view command) const {
        if (omitted_count == 0) return;
        html_.write_line("<p class=note>Rows not shown: {}. <code>{}</code> lists them all.</p>",
                         format_grouped_number(omitted_count), command);
    }

    HtmlWriter html_;
    const HtmlReport& report_;
    /// Both are sorted newest first.
    std::vector<const Incident*> unresolved_incidents_;
    std::vector<const Incident*> resolved_incidents_;
};

}  // namespace

void print_html(const Sink& sink, const HtmlReport& report) {
    HtmlPage(sink, report).print_page();
}

}  // namespace ctq::report
