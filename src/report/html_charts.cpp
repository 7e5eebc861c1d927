#include "report/html_charts.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "util/duration.hpp"

namespace ctq::report {
namespace {

using history::Day;

struct Series {
    std::string_view name;
    std::string_view colour;
};
// The colours are distinguishable with the common kinds of colour blindness.
/// Indexed by `RunClass`.
constexpr std::array<Series, 4> run_series{
    {{"succeeded", "#0072b2"}, {"other", "#b4bcc8"}, {"errors", "#e69f00"}, {"failures", "#b3261e"}}};
/// Indexed by `Coverage::State`.
constexpr std::array<Series, 5> coverage_series{{{"ok", "#0072b2"},
                                                 {"overdue", "#e69f00"},
                                                 {"unverified", "#cc79a7"},
                                                 {"never", "#b4bcc8"},
                                                 {"failed", "#b3261e"}}};

constexpr double chart_width = 800;
/// The x coordinate of the first bar, right of the axis labels.
constexpr double plot_left = 80;

/// The calendar unit that one bar covers.
struct Period {
    std::string_view name;
    /// The longest span of days for which this unit is used.
    int64_t max_day_count;
    /// The length of the prefix of an ISO date that identifies a period.
    size_t label_length;
    Day (*get_start)(Day);
};
constexpr std::array<Period, 4> periods{{
    {"day", 93, 10, [](Day day) { return day; }},
    {"week", 550, 10, [](Day day) -> Day { return day - (std::chrono::weekday(day) - std::chrono::Monday); }},
    {"month", 3660, 7,
     [](Day day) -> Day {
         const std::chrono::year_month_day date(day);
         return date.year() / date.month() / 1;
     }},
    {"year", INT64_MAX, 4, [](Day day) -> Day { return std::chrono::year_month_day(day).year() / 1 / 1; }},
}};

struct Bar {
    std::string label;
    RunCounts counts{};
};

/// Returns a bar for each period from the first day in `counts_by_day` to the last.
std::vector<Bar> make_bars(const std::map<Day, RunCounts>& counts_by_day, const Period& period) {
    std::vector<Bar> bars;
    const Day first_day = counts_by_day.begin()->first;
    for (Day day = first_day; day <= counts_by_day.rbegin()->first; day += std::chrono::days(1)) {
        const Day start = period.get_start(day);
        if (day == first_day || day == start) bars.push_back({format_date(start).substr(0, period.label_length)});
        const auto day_counts = counts_by_day.find(day);
        if (day_counts == counts_by_day.end()) continue;
        std::ranges::transform(bars.back().counts, day_counts->second, bars.back().counts.begin(), std::plus());
    }
    return bars;
}

double get_bar_spacing(std::span<const Bar> bars) {
    return std::min(90.0, (chart_width - plot_left) / static_cast<double>(bars.size()));
}

/// One plot of stacked bars, for the `class_count` values of `RunClass` from `first_class` on.
struct Plot {
    RunClass first_class;
    size_t class_count;
    std::string_view title;
    double top;
    double bottom;
};

void write_plot(const HtmlWriter& html, std::span<const Bar> bars, const Plot& plot) {
    const auto first_index = static_cast<size_t>(plot.first_class);
    uint64_t max_total = 1;
    for (const Bar& bar : bars) {
        const auto counts = std::span(bar.counts).subspan(first_index, plot.class_count);
        max_total = std::max(max_total, std::accumulate(counts.begin(), counts.end(), uint64_t{0}));
    }
    html.write_line("<path d='M76 {}H800M76 {}H800' stroke='#d5dae1'/><text x='80' y='{}'>{}</text>", plot.top,
                    plot.bottom, plot.top - 5, plot.title);
    html.write_line("<text x='70' y='{}' text-anchor='end'>{}</text><text x='70' y='{}' text-anchor='end'>0</text>",
                    plot.top + 4, format_grouped_number(max_total), plot.bottom + 4);
    const double bar_spacing = get_bar_spacing(bars);
    const double scale = (plot.bottom - plot.top) / static_cast<double>(max_total);
    double x = plot_left;
    for (const Bar& bar : bars) {
        double y = plot.bottom;
        for (size_t i = first_index; i < first_index + plot.class_count; ++i) {
            if (bar.counts.at(i) == 0) continue;
            const double height = std::max(1.5, scale * static_cast<double>(bar.counts.at(i)));
            y -= height;
            html.write_line(
                "<rect x='{:.1f}' y='{:.1f}' width='{:.1f}' height='{:.1f}' fill='{}'><title>{}: {} {}</title></rect>",
                x, y, bar_spacing * 0.85, height, run_series.at(i).colour, bar.label,
                format_grouped_number(bar.counts.at(i)), run_series.at(i).name);
        }
        x += bar_spacing;
    }
}

void write_date_labels(const HtmlWriter& html, std::span<const Bar> bars, double y) {
    constexpr double label_width = 90;
    const double bar_spacing = get_bar_spacing(bars);
    for (size_t i = 0; i < bars.size(); i += static_cast<size_t>(std::ceil(label_width / bar_spacing))) {
        const double x = plot_left + bar_spacing * static_cast<double>(i);
        if (x + label_width <= chart_width) html.write_line("<text x='{:.1f}' y='{}'>{}</text>", x, y, bars[i].label);
    }
}

void write_legend(const HtmlWriter& html, std::span<const Series> series, std::span<const uint64_t> totals) {
    html.write_line("<p class='note key'>");
    for (size_t i = 0; i < series.size(); ++i)
        html.write_line("<span><i style='background:{}'></i>{} {}</span>", series[i].colour, series[i].name,
                        format_grouped_number(totals[i]));
    html.write_line("</p>");
}

}  // namespace

void write_coverage_chart(const HtmlWriter& html, const history::Coverage::StateCounts& counts) {
    html.write_line(
        "<section><h2>Objects by state</h2><svg viewBox='0 0 800 34' role=img aria-label='Objects by state'>");
    // Each state that occurs gets `min_width` plus its share of the rest, so that a rare one stays visible.
    constexpr double min_width = 4;
    const auto state_count =
        static_cast<double>(std::ranges::count_if(counts, [](uint64_t count) { return count > 0; }));
    const auto object_count = static_cast<double>(std::accumulate(counts.begin(), counts.end(), uint64_t{0}));
    double x = 0;
    for (size_t i = 0; i < counts.size(); ++i) {
        if (counts.at(i) == 0) continue;
        const double width =
            min_width + (chart_width - state_count * min_width) * static_cast<double>(counts.at(i)) / object_count;
        html.write_line("<rect x='{:.1f}' width='{:.1f}' height='34' fill='{}'/>", x, width,
                        coverage_series.at(i).colour);
        x += width;
    }
    html.write_line("</svg>");
    write_legend(html, coverage_series, counts);
    html.write_line("</section>");
}

void write_outcome_chart(const HtmlWriter& html, const HtmlReport& report) {
    if (report.counts_by_day.empty()) return html.write_line("<h2>Outcomes</h2><p>None in this period.</p>");
    const int64_t day_count = (report.counts_by_day.rbegin()->first - report.counts_by_day.begin()->first).count() + 1;
    const Period& period =
        *std::ranges::find_if(periods, [&](const Period& candidate) { return day_count <= candidate.max_day_count; });
    const std::vector<Bar> bars = make_bars(report.counts_by_day, period);

    html.write_line(
        "<section><h2>Outcomes by {0}</h2><svg viewBox='0 0 800 255' role=img aria-label='Outcomes by {0}'>",
        period.name);
    write_plot(html, bars, {RunClass::succeeded, 3, "Without failures", 18, 148});
    write_plot(html, bars, {RunClass::failed, 1, "Failures", 180, 232});
    write_date_labels(html, bars, 250);
    html.write_line("</svg>");
    write_legend(html, run_series, report.total_counts);
    html.write_line(
        "<p class=note>These count outcomes in the period, not objects. An error is retried, and a failure is final. "
        "Other outcomes give no verdict: skipped, "
        "postponed, "
        "unconfirmed or released by a script.</p></section>");
}

}  // namespace ctq::report
