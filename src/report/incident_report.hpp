#pragma once

#include <span>

#include "history/incidents.hpp"

namespace ctq::report {

/// Returns text such as "succeeded after a retry by alice", without the time and the comment.
std::string describe_resolution(const history::Incident& incident);

void print_text(const Sink& sink, std::span<const history::Incident> incidents);
void print_json(const Sink& sink, std::span<const history::Incident> incidents);
void print_csv(const Sink& sink, std::span<const history::Incident> incidents);

}  // namespace ctq::report
