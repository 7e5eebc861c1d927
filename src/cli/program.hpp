#pragma once

#include "cli/command.hpp"

namespace ctq::cli {

/// The options that both programs accept, before or after the command name.
struct CommonOptions {
    LocationOptions locations;
    bool show_help = false;
    bool show_version = false;

    void declare_options(Options& options);
};

/// Implements `main`: parses `argv`, runs the selected one of `specs`, and converts any exception to a message and an
/// exit code. If `specs` has one element, the command line has no command name.
int run_program(std::string_view program_name, std::span<const CommandSpec* const> specs, int argc, char** argv);

}  // namespace ctq::cli
