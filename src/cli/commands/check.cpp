#include <map>

#include "cli/command.hpp"
#include "worker/tasks.hpp"

namespace ctq::cli {
namespace {

class CheckCommand final : public Command {
public:
    bool reports_config_errors() const override { return true; }

    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_operand_count(0, 0, "nothing more");
        const Config& config = context.config();
        StringList config_errors = config.fatal_errors;
        config_errors.insert(config_errors.end(), config.task_errors.begin(), config.task_errors.end());
        const worker::TaskTable tasks = worker::build_configured_tasks(config, {}, config_errors);
        for (const std::string& config_error : config_errors) context.output.write_line(config_error);

        // If the errors left no task defined, every pending task would be reported as unknown.
        if (!config_errors.empty() && config.tasks.empty()) return ExitCode::config;

        ExitCode exit_code = ExitCode::ok;
        try {
            Store& store = context.get_store();
            store.inspect_queues(store.list_queues(), QueueParts::all, [&](const std::string& queue) {
                if (report_state_problems(context, queue)) exit_code = ExitCode::failure;
                if (report_unknown_tasks(context, queue, tasks)) exit_code = ExitCode::failure;
            });
        } catch (const Error& error) {
            context.print_warning(error.what());
            exit_code = to_exit_code(error.kind());
        }
        if (config_errors.empty() && exit_code == ExitCode::ok)
            context.print_info(config.path.empty() ? "there is no configuration, and no entry needs one"
                                                   : "found no error in " + config.path);
        return config_errors.empty() ? exit_code : ExitCode::config;
    }

private:
    /// Prints the problems in the stored state of `queue`. Returns true if there are any.
    static bool report_state_problems(Context& context, const std::string& queue) {
        const std::vector<StateProblem> problems = context.get_store().find_state_problems(queue);
        for (const auto& [description, remedy] : problems)
            context.output.write_line(fmt::format("queue {}: {}; to fix it: {}", quote(queue), description, remedy));
        return !problems.empty();
    }

    /// Prints the remaining tasks of the entries in `queue` that are not in `tasks`. Returns true if there are any.
    static bool report_unknown_tasks(Context& context, const std::string& queue, const worker::TaskTable& tasks) {
        constexpr size_t max_listed_tasks = 20;
        std::map<std::string, uint64_t, std::less<>> unknown_task_counts;
        context.get_store().scan_pending_and_delayed(queue, [&](std::span<ScannedEntry> block) {
            for (const ScannedEntry& pending : block) {
                for (uint32_t task_index = pending.job_state == nullptr ? 0 : pending.job_state->task_index;
                     !pending.entry.get_task(task_index).empty(); ++task_index) {
                    const std::string_view task = pending.entry.get_task(task_index);
                    if (tasks.find_task(task) == nullptr) ++unknown_task_counts[std::string(task)];
                }
            }
            return true;
        });
        size_t listed_count = 0;
        for (const auto& [task, entry_count] : unknown_task_counts) {
            if (++listed_count > max_listed_tasks) break;
            context.output.write_line(fmt::format("queue {} has {} with the task {}, which nothing would run{}",
                                                  quote(queue), format_entry_count(entry_count), quote(task),
                                                  format_suggestion(task, get_keys(tasks.tasks_by_name))));
        }
        if (unknown_task_counts.size() > max_listed_tasks)
            context.output.write_line(fmt::format("queue {} has {} more unknown tasks", quote(queue),
                                                  unknown_task_counts.size() - max_listed_tasks));
        return !unknown_task_counts.empty();
    }
};

}  // namespace

constexpr CommandSpec check_spec{
    "check",
    "Check the configuration, and that every pending task can be run.",
    "ctq check",
    "This reads the configuration as a worker would, and prints every error with its line number. It also prints the "
    "tasks of pending entries that neither a command nor DSpace would run, and state that is missing, corrupt or "
    "hidden, with its remedy. It runs no task, and connects to no "
    "server.\n"
    "It exits 78 if the configuration has an error, and 1 if there are only such entries or state.",
    "ctq cancel replication --all && ctq cancel scans --all\n"
    "ctq check",
    make_command<CheckCommand>,
};

}  // namespace ctq::cli
