#pragma once

#include "report/html_report.hpp"
#include "report/html_writer.hpp"

namespace ctq::report {

/// Writes a section with one bar that is divided by state.
void write_coverage_chart(const HtmlWriter& html, const history::Coverage::StateCounts& counts);
/// Writes a section with a bar for each day, week, month or year. Failures have a chart and a scale of their own.
void write_outcome_chart(const HtmlWriter& html, const HtmlReport& report);

}  // namespace ctq::report
