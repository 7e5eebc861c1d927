#include "cli/help.hpp"

#include <fmt/ranges.h>

#include "cli/program.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

constexpr size_t help_width = 79;

std::vector<OptionDescription> describe_options(const Options& options) {
    std::vector<OptionDescription> descriptions;
    for (const Options::Option& option : options.definitions())
        descriptions.push_back({split(option.names, ','), option.value_name, option.help});
    return descriptions;
}

/// Returns `heading`, followed by `text` wrapped with its left margin at `text_column`.
std::string format_item(std::string_view heading, std::string_view text, size_t text_column) {
    return fmt::format("  {:{}}{}\n", heading, text_column - 2, wrap_text(text, help_width, text_column));
}

std::string format_options(const std::vector<OptionDescription>& options) {
    std::string text;
    for (const OptionDescription& option : options) text += format_item(option.format_heading(), option.help, 24);
    return text;
}

}  // namespace

std::span<const ExitCodeDescription> get_exit_code_descriptions() {
    static constexpr ExitCodeDescription descriptions[] = {
        {ExitCode::ok, "Success. An empty queue is not an error."},
        {ExitCode::failure, "A task failed, or a check found a problem."},
        {ExitCode::check_failed, "ctq status --check could not complete its check."},
        {ExitCode::usage, "The command line is invalid."},
        {ExitCode::invalid_data, "An entry or a queue's name is not valid."},
        {ExitCode::not_found, "There is no such queue, file, ticket or barrier."},
        {ExitCode::unavailable, "A server, the database, DSpace or a task is unavailable."},
        {ExitCode::io, "Reading or writing failed, as with a full disk, a missing permission or corrupt state."},
        {ExitCode::temporary_failure, "The queue is held, paused or full, or a wait timed out. Retry later."},
        {ExitCode::config, "The configuration is invalid, or a newer ctq wrote the queues."},
    };
    return descriptions;
}

std::string OptionDescription::format_heading() const {
    return fmt::format("{}{}{}", fmt::join(names, ", "), value_name.empty() ? "" : " ", value_name);
}

std::vector<OptionDescription> describe_command_options(const CommandSpec& spec) {
    Options options;
    const auto command = spec.make_command();
    command->declare_options(options);
    return describe_options(options);
}

std::vector<OptionDescription> describe_common_options() {
    Options options;
    CommonOptions common_options;
    common_options.declare_options(options);
    return describe_options(options);
}

std::string format_program_help(std::span<const CommandSpec* const> specs) {
    std::string text = fmt::format("ctq: {}\n\nUsage:\n  ctq COMMAND [options]\n\n{}\n\nCommands:\n", program_summary,
                                   wrap_text(program_details, help_width, 0));
    for (const CommandSpec* spec : specs) text += format_item(spec->name, spec->summary, 12);
    text += "\nOptions:\n" + format_options(describe_common_options()) + "\nExit codes:\n";
    for (const auto& [code, description] : get_exit_code_descriptions())
        text += format_item(std::to_string(static_cast<int>(code)), description, 6);
    return text +
           "\nFor more on a command, with an example, run: ctq COMMAND --help\nTo run the tasks, see: ctq-worker "
           "--help\n";
}

std::string format_command_help(const CommandSpec& spec) {
    std::string text = fmt::format("{}\n\nUsage:\n{}\n", spec.summary, indent_lines(spec.usage, "  "));
    for (const std::string& paragraph : split(spec.details, '\n')) text += wrap_text(paragraph, help_width, 0) + "\n\n";
    if (spec.usage.contains("SELECTION")) text += wrap_text(selection_details, help_width, 0) + "\n\n";
    return fmt::format("{}Options:\n{}{}\nExample:\n{}", text, format_options(describe_command_options(spec)),
                       format_options(describe_common_options()), indent_lines(spec.example, "  "));
}

}  // namespace ctq::cli
