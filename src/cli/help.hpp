#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"

namespace ctq::cli {

inline constexpr std::string_view program_summary = "a file-backed curation task queue";
inline constexpr std::string_view program_details =
    "An entry is one line, user|ticket|task|object, that requests a task on an object. Commands print data on standard "
    "output and messages on standard error. On success they print no message, unless standard error is a terminal. D "
    "is a duration, like 500ms, 90s, 15m, 2h, 7d or 1h30m. WHEN is such a duration, or an ISO date or time.";
inline constexpr std::string_view selection_details =
    "SELECTION is any of --task, --user, --ticket, --object, --objects and --match. An entry is selected if it matches "
    "every option that you pass, and any one value of a repeated option. The last three count as one option. For "
    "example, --task vscan --object a --match 'b*' selects the vscan entries whose object is a or starts with b. If a "
    "selection matches nothing, the command says so and exits 0.";

struct ExitCodeDescription {
    ExitCode code;
    std::string_view description;
};
std::span<const ExitCodeDescription> get_exit_code_descriptions();

/// An option as help, manual pages and completion scripts show it.
struct OptionDescription {
    StringList names;
    std::string_view value_name;
    std::string_view help;

    /// Returns the names and the value name, as in "-d, --dir DIR".
    std::string format_heading() const;
};
std::vector<OptionDescription> describe_command_options(const CommandSpec& spec);
std::vector<OptionDescription> describe_common_options();

std::string format_program_help(std::span<const CommandSpec* const> specs);
std::string format_command_help(const CommandSpec& spec);

}  // namespace ctq::cli
