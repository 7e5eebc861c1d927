#include "cli/program.hpp"

#include <algorithm>
#include <array>

#include "cli/help.hpp"
#include "os/system.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

/// The commands whose result does not depend on which tasks are destructive or affect others. All other commands stop
/// if an error in the configuration may have hidden those settings.
constexpr std::array commands_without_task_effects{"barrier", "delete", "enqueue", "export",  "import", "kill",  "list",
                                                   "log",     "pause",  "resume",  "servers", "tail",   "verify"};

/// One invocation of `ctq` or `ctq-worker`. It keeps the selected command for `run_program`'s error handlers.
class Program {
public:
    Program(std::string_view name, std::span<const CommandSpec* const> specs, char** argv)
        : name_(name), specs_(specs), argv_(argv), selected_spec_(specs.size() == 1 ? specs.front() : nullptr) {}

    ExitCode run(StringList raw_arguments) {
        const auto separator = std::ranges::find(raw_arguments, "--");
        std::optional<StringList> trailing_arguments;
        if (separator != raw_arguments.end()) trailing_arguments.emplace(separator + 1, raw_arguments.end());
        raw_arguments.erase(separator, raw_arguments.end());

        raw_arguments_ = raw_arguments;

        Options options;
        common_options_.declare_options(options);
        if (selected_spec_ == nullptr) raw_arguments = select_command(options.parse(std::move(raw_arguments), true));
        if (selected_spec_ != nullptr) command_ = selected_spec_->make_command();
        Command* const command = command_.get();
        if (command != nullptr) command->declare_options(options);
        Arguments arguments{options.parse(std::move(raw_arguments)), std::move(trailing_arguments)};

        if (common_options_.show_version) return print_text(fmt::format("{} {}\n", name_, CTQ_VERSION));
        if (common_options_.show_help)
            return print_text(command != nullptr ? format_command_help(*selected_spec_) : format_program_help(specs_));
        if (command == nullptr) throw_error(ErrorKind::usage, "no command was given");
        if (arguments.command && !selected_spec_->accepts_child_command()) {
            arguments.operands.insert(arguments.operands.end(), arguments.command->begin(), arguments.command->end());
            arguments.command.reset();
        }
        if (arguments.command && arguments.command->empty()) throw_error(ErrorKind::usage, "no command follows '--'");

        Context context(name_, common_options_.locations, argv_);
        if (!command->reports_config_errors()) check_config(context);
        const ExitCode exit_code = command->run(context, arguments);
        context.output.flush();
        return exit_code;
    }

    /// Prints `message`, the error that has ended `run`, and lets the command report it in its own format.
    void report_error(std::string_view message) {
        print_message(name_, message);
        if (command_) command_->report_error(raw_arguments_, message);
    }

    int get_exit_status(ExitCode code) const {
        return static_cast<int>(command_ ? command_->map_exit_code(code) : code);
    }

    std::string format_help_invocation() const {
        const bool has_subcommand = selected_spec_ != nullptr && specs_.size() > 1;
        return has_subcommand ? fmt::format("{} {} --help", name_, selected_spec_->name)
                              : fmt::format("{} --help", name_);
    }

private:
    /// Throws `ErrorKind::config` if an error affects settings that the selected command needs. Prints other errors as
    /// warnings, so that they do not stop a script that enqueues.
    void check_config(const Context& context) const {
        const Config& config = context.config();
        config.check_usable();
        // The worker, the only single-command program, stops at every error when it builds its tasks.
        if (specs_.size() == 1) return;
        if (!std::ranges::contains(commands_without_task_effects, selected_spec_->name))
            config.check_complete(ConfigPart::task_effects);
        if (selected_spec_->name == "servers") config.check_complete(ConfigPart::servers);
        for (const std::string& config_error : config.task_errors) context.print_warning(config_error);
    }

    /// Sets `selected_spec_` from the first of `raw_arguments`, and returns the remaining arguments.
    StringList select_command(StringList raw_arguments) {
        if (!raw_arguments.empty() && raw_arguments.front() == "help") {
            common_options_.show_help = true;
            raw_arguments.erase(raw_arguments.begin());
        }
        if (raw_arguments.empty()) return raw_arguments;
        StringList command_names;
        for (const CommandSpec* spec : specs_) {
            if (spec->name == raw_arguments.front()) selected_spec_ = spec;
            command_names.emplace_back(spec->name);
        }
        if (selected_spec_ == nullptr)
            throw_error(ErrorKind::usage, "unknown command {}{}", quote(raw_arguments.front()),
                        raw_arguments.front().starts_with("work")
                            ? "; the worker is ctq-worker"
                            : format_suggestion(raw_arguments.front(), command_names));
        raw_arguments.erase(raw_arguments.begin());
        return raw_arguments;
    }

    static ExitCode print_text(const std::string& text) {
        Output output;
        output.write(text);
        output.flush();
        return ExitCode::ok;
    }

    std::string_view name_;
    std::span<const CommandSpec* const> specs_;
    char** argv_;
    const CommandSpec* selected_spec_;
    /// The arguments before `--`.
    StringList raw_arguments_;
    CommonOptions common_options_;
    std::unique_ptr<Command> command_;
};

}  // namespace

void Arguments::expect_operand_count(size_t min_count, size_t max_count, std::string_view expected_description) const {
    if (operands.size() < min_count) throw_error(ErrorKind::usage, "expected {}", expected_description);
    if (operands.size() > max_count)
        throw_error(ErrorKind::usage, "expected {}, but there is also {}", expected_description,
                    quote(operands[max_count]));
}

void Arguments::expect_single_queue() const {
    expect_operand_count(1, SIZE_MAX, "a queue");
    if (operands.size() > 1)
        throw_error(ErrorKind::usage, "expected a queue, but there is also {}; to select that object: --object {}",
                    quote(operands[1]), quote_for_shell(operands[1]));
}

void CommonOptions::declare_options(Options& options) {
    options.add_nonempty_string(
        "-d,--dir", "DIR", locations.directory,
        "The queue directory. Default: $CTQ_DIR, then dir in the configuration, then ~/.local/state/ctq.");
    options.add_nonempty_string(
        "-c,--config", "FILE", locations.config_path,
        "The configuration file. Default: $CTQ_CONFIG, then ~/.config/ctq/ctq.toml, then /etc/ctq/ctq.toml.");
    options.add_nonempty_string(
        "--database", "URL", locations.database_url,
        "Store the queues in PostgreSQL; none selects the queue directory. Default: $CTQ_DATABASE, then database in "
        "the configuration.");
    options.add_flag("-h,--help", show_help, "Show help.");
    options.add_flag("--version", show_version, "Show the version.");
}

int run_program(std::string_view program_name, std::span<const CommandSpec* const> specs, int argc, char** argv) {
    os::initialize_process();
    Program program(program_name, specs, argv);
    try {
        return program.get_exit_status(program.run({argv + 1, argv + argc}));
    } catch (const BrokenPipe&) {
        return static_cast<int>(ExitCode::ok);
    } catch (const Error& error) {
        program.report_error(error.what());
        if (error.kind() == ErrorKind::usage) print_message(program_name, "see: " + program.format_help_invocation());
        return program.get_exit_status(to_exit_code(error.kind()));
    } catch (const std::bad_alloc&) {
        program.report_error("out of memory; nothing is lost");
    } catch (const std::exception& error) {
        program.report_error(error.what());
    }
    return program.get_exit_status(ExitCode::io);
}

}  // namespace ctq::cli
