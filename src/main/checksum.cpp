// ctq-checksum, a persistent task. It knows nothing of queues: it reads one object from each line of its standard
// input, and prints one answer for each.

#include <CLI/CLI.hpp>
#include <iostream>

#include "checksum/file_checker.hpp"
#include "checksum/manual.hpp"
#include "cli/exit_code.hpp"

namespace {

/// An answer is one line, and its fields are separated by tabs.
std::string format_message(std::string_view message) {
    std::string text = ctq::escape_control_characters(message);
    std::ranges::replace_if(text, [](char character) { return character == '\n' || character == '\t'; }, ' ');
    return text;
}

}  // namespace

int main(int argc, char** argv) {
    using namespace ctq;
    StringList manifest_paths;
    CLI::App app(std::string(checksum::manual_summary), "ctq-checksum");
    app.add_option("--manifest", manifest_paths, std::string(checksum::manifest_option_help))
        ->type_name("FILE")
        ->allow_extra_args(false);
    app.set_version_flag("--version", "ctq-checksum " CTQ_VERSION);
    app.footer(wrap_text(checksum::manual_details, 100, 0));
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : static_cast<int>(cli::ExitCode::usage);
    }

    std::ios::sync_with_stdio(false);
    checksum::FileChecker checker(manifest_paths);
    for (std::string object; std::getline(std::cin, object);) {
        const auto [code, message] = checker.check_file(object);
        // The answer names its object, so that the worker can tell if it belongs to another. The worker waits for it,
        // so it must be flushed.
        std::cout << static_cast<int>(code) << '\t' << object << '\t' << format_message(message) << '\n' << std::flush;
    }
    return static_cast<int>(std::cout ? cli::ExitCode::ok : cli::ExitCode::io);
}
