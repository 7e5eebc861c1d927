#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "cli/context.hpp"
#include "cli/exit_code.hpp"
#include "cli/options.hpp"

namespace ctq::cli {

/// The command line after its options have been parsed.
struct Arguments {
    StringList operands;
    /// The arguments after `--`, if the command accepts a child command.
    std::optional<StringList> command;

    /// Throws `ErrorKind::usage` unless there are `min_count` to `max_count` operands. The message says "expected
    /// `expected_description`".
    void expect_operand_count(size_t min_count, size_t max_count, std::string_view expected_description) const;
    /// Throws `ErrorKind::usage` unless there is exactly one operand. For a surplus operand, the message suggests
    /// `--object`.
    void expect_single_queue() const;
};

/// A subcommand. `run_program` calls `declare_options`, parses the options into the object's members, and calls `run`.
class Command {
public:
    virtual ~Command() = default;
    virtual void declare_options(Options& /*options*/) {}
    /// True if `run` must be called even with an invalid configuration, because it reports the errors itself.
    virtual bool reports_config_errors() const { return false; }
    virtual ExitCode run(Context& context, const Arguments& arguments) = 0;
    /// Called after an error has ended the command and `message` has been printed on standard error. The error may have
    /// occurred before `raw_arguments` were parsed.
    virtual void report_error(const StringList& /*raw_arguments*/, std::string_view /*message*/) noexcept {}
    /// Returns the process's exit code for `code`, which is the result of `run` or the code of an exception.
    virtual ExitCode map_exit_code(ExitCode code) const { return code; }
};

/// A command's help text and factory. The help for its options comes from `Command::declare_options`.
struct CommandSpec {
    std::string_view name;
    std::string_view summary;
    /// One synopsis per line.
    std::string_view usage;
    /// One paragraph per line.
    std::string_view details;
    std::string_view example;
    std::unique_ptr<Command> (*make_command)();

    bool accepts_child_command() const { return usage.contains("-- COMMAND"); }
};

template <class CommandType>
std::unique_ptr<Command> make_command() {
    return std::make_unique<CommandType>();
}

extern const CommandSpec enqueue_spec, dequeue_spec, release_spec, list_spec, peek_spec, status_spec, cancel_spec,
    failed_spec, retry_spec, log_spec, show_spec, report_spec, verify_spec, pause_spec, resume_spec, barrier_spec,
    servers_spec, kill_spec, tail_spec, wait_spec, check_spec, delete_spec, forward_spec, export_spec, import_spec,
    worker_spec;

}  // namespace ctq::cli
