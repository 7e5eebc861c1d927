#pragma once

#include "util/text.hpp"

// Detects the arguments of a command that a program will execute as code, so that placeholders in them can be rejected.

namespace ctq::worker {

/// Returns, for each element of `argv`, whether a shell or an interpreter executes it, or a program like ssh passes it
/// to one. Such programs are recognised at any index, so wrappers like env, sudo and timeout need not be known.
std::vector<bool> find_script_arguments(const StringList& argv);

/// The heuristic for unknown programs: returns true if `argument` resembles code rather than a path or URL. Each
/// placeholder in `argument` must be written as `{}`.
bool is_code_like(std::string_view argument);

}  // namespace ctq::worker
