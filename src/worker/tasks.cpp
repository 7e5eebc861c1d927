#include "worker/tasks.hpp"

#include <boost/filesystem/operations.hpp>

#include <boost/algorithm/string/join.hpp>

#include <algorithm>

#include "ctq/error.hpp"
#include "os/process.hpp"
#include "util/hash.hpp"
#include "util/sha256.hpp"
#include "util/text.hpp"

namespace ctq::worker {
namespace {

/// Returns the absolute path of `program`. A `PATH` in `environment` replaces this process's search path.
std::string resolve_program(const std::string& program, const std::string& base_directory,
                            std::string_view source_location, const StringList& environment = {}) {
    const auto path_variable =
        std::ranges::find_if(environment, [](const std::string& variable) { return variable.starts_with("PATH="); });
    const auto path =
        os::find_program(program, base_directory, path_variable == environment.end() ? "" : path_variable->substr(5));
    if (path) return *path;
    throw_error(ErrorKind::config, "{}: cannot find an executable file for {}{}", source_location, quote(program),
                program.contains(' ') ? "; give each argument separately, as no shell splits them" : "");
}

/// Parses and validates `task.command_arguments`, and sets `command`, `runner_kind` and `program`. A relative program
/// path is resolved against `base_directory`.
void resolve_command(Task& task, const std::string& base_directory) {
    task.command = CommandLine(task.command_arguments);
    if (task.is_persistent && task.max_batch_size > 1) {
        throw_error(ErrorKind::config,
                    "{}: cannot use batch = {} with a persistent command, which answers for one object at a time",
                    task.source_location, task.max_batch_size);
    }
    const auto validation =
        task.is_persistent ? task.command.validate_persistent() : task.command.validate_syntax(task.max_batch_size > 1);
    if (!validation) throw_error(ErrorKind::config, "{}: the command {}", task.source_location, validation.error());

    if (task.servers.empty()) {
        task.runner_kind = task.is_persistent ? Task::RunnerKind::local_persistent : Task::RunnerKind::local;
        task.program =
            resolve_program(task.command_arguments.front(), base_directory, task.source_location, task.environment);
    } else {
        task.runner_kind = Task::RunnerKind::ssh;
        task.program = resolve_program("ssh", base_directory, task.source_location);
    }
}

std::string compute_command_digest(const StringList& command) {
    std::string words;
    for (const std::string& word : command) words.append(word).push_back('\0');
    return format_digest(compute_sha256({words}));
}

/// `command` is the configured command that runs the task, and is not empty.
Task make_task(const TaskConfig& settings, const StringList& command, const TaskOptions& options) {
    Task task{settings};
    task.program_name = command.front();
    task.command_digest = compute_command_digest(command);
    // Exit 1 is otherwise an error, but from ctq's own task it is always a verdict on the file.
    if (task.fail_codes.empty() && boost::filesystem::path(command.front()).filename() == "ctq-checksum")
        task.fail_codes = {1};
    apply_overrides(options.overrides, task);
    return task;
}

Task make_command_line_task(const TaskOptions& options) {
    const StringList& command = options.command.value();
    Task task = make_task({.source_location = "after '--'",
                           .command_arguments = command,
                           .is_persistent = options.is_persistent,
                           .working_directory = "."},
                          command, options);
    task.output_mode = options.is_quiet ? Task::OutputMode::discard : Task::OutputMode::forward;
    task.rate_limit_key = fmt::format("{}|{:x}", command.front(), hash_bytes(format_shell_command(command)));
    if (!task.is_persistent && !CommandLine(command).has_placeholder()) task.command_arguments.emplace_back("{object}");
    resolve_command(task, ".");
    return task;
}

/// Makes a task that DSpace runs with `settings`. Requires `config.dspace`.
Task make_dspace_task(const TaskConfig& settings, const Config& config, const TaskOptions& options) {
    const DspaceConfig& dspace = config.dspace.value();
    Task task = make_task(settings, dspace.command, options);
    task.runner_kind = Task::RunnerKind::dspace;
    task.program = resolve_program(dspace.command.front(), config.base_directory, dspace.source_location);
    task.slot_pools = {{"dspace", dspace.max_parallel}};
    return task;
}

Task make_configured_task(const std::string& name, const Config& config, const TaskOptions& options) {
    const TaskConfig& settings = config.tasks.at(name);
    const bool has_command = !settings.command_arguments.empty();
    Task task = has_command ? make_task(settings, settings.command_arguments, options)
                            : make_dspace_task(settings, config, options);
    if (task.max_parallel) task.slot_pools.push_back({"task " + name, *task.max_parallel});
    if (options.is_quiet) task.output_mode = Task::OutputMode::discard;
    if (boost::system::error_code ignored_error;
        task.servers.empty() && !boost::filesystem::is_directory(task.working_directory, ignored_error)) {
        throw_error(ErrorKind::config, "{}: tasks.{}.cwd = {} is not a directory", task.source_location, name,
                    quote(task.working_directory));
    }
    if (has_command) resolve_command(task, config.base_directory);
    return task;
}

}  // namespace

TaskTable build_configured_tasks(const Config& config, const TaskOptions& options, StringList& errors) {
    const auto collect_config_errors = [&](const auto& operation) {
        try {
            operation();
        } catch (const Error& error) {
            if (error.kind() != ErrorKind::config) throw;
            errors.emplace_back(error.what());
        }
    };
    TaskTable tasks;
    if (config.dspace)
        collect_config_errors(
            [&] { tasks.fallback_task = make_dspace_task(config.dspace->task_defaults, config, options); });
    for (const std::string& name : get_keys(config.tasks)) {
        // Without a command or DSpace, the table may exist only to declare the task's effects, so it is not an error.
        if (config.tasks.at(name).command_arguments.empty() && !tasks.fallback_task) continue;
        collect_config_errors([&] { tasks.tasks_by_name.emplace(name, make_configured_task(name, config, options)); });
    }
    return tasks;
}

TaskTable build_task_table(const Config& config, const TaskOptions& options) {
    StringList errors = config.task_errors;
    TaskTable tasks = options.command ? TaskTable{{}, make_command_line_task(options)}
                                      : build_configured_tasks(config, options, errors);
    if (!errors.empty()) throw_error(ErrorKind::config, "{}", boost::join(errors, "\n"));
    if (tasks.tasks_by_name.empty() && !tasks.fallback_task) {
        throw_error(ErrorKind::config,
                    "{}, so there is nothing to run; add [dspace] or a [tasks.NAME] with a command, or give -- COMMAND",
                    config.path.empty() ? "there is no ctq.toml in ~/.config/ctq or /etc/ctq"
                                        : config.path + ":1: no task has a command");
    }
    return tasks;
}

}  // namespace ctq::worker
