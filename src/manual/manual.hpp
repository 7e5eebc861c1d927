#pragma once

#include <string>

#include "cli/command_list.hpp"
#include "cli/help.hpp"

namespace ctq::cli {

enum class Markup { roff, markdown };

std::string format_ctq_page(Markup markup);
std::string format_worker_page(Markup markup);
std::string format_checksum_page(Markup markup);
std::string format_configuration_page(Markup markup);

/// Replaces the `@name@` placeholders in `script` with the names of commands, options and outcomes.
std::string expand_completion_template(std::string script);

}  // namespace ctq::cli
