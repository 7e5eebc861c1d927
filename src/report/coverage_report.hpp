#pragma once

#include "history/coverage.hpp"

namespace ctq::report {

void print_text(const Sink& sink, const history::Coverage& coverage);
void print_json(const Sink& sink, const history::Coverage& coverage);
void print_csv(const Sink& sink, const history::Coverage& coverage);
/// Prints the number of objects in each state, and `created_at`, in Prometheus's text format.
void print_metrics(const Sink& sink, const history::Coverage& coverage, Time created_at);

}  // namespace ctq::report
