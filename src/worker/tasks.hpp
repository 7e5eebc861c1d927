#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "coordination/slot_semaphore.hpp"
#include "worker/command_line.hpp"
#include "worker/command_result.hpp"

namespace ctq::worker {

/// A task that is ready to run: its settings, with the worker's overrides applied, and the values derived from them.
struct Task : TaskConfig {
    enum class RunnerKind { local, local_persistent, ssh, dspace };
    /// The destination of the command's standard output. The history keeps a sample in every mode.
    enum class OutputMode { echo, forward, discard };

    RunnerKind runner_kind = RunnerKind::local;
    /// The parsed `command_arguments`.
    CommandLine command;
    /// The absolute path of the local executable: the command's program, ssh, or DSpace's launcher.
    std::string program;
    /// The first word of the configured command, for the history.
    std::string program_name;
    /// The hexadecimal SHA-256 digest of the configured command's words, each followed by a NUL byte.
    std::string command_digest;
    /// If non-empty, all task names that this task serves share one rate limit under this key.
    std::string rate_limit_key;
    /// A run needs a slot in each of these pools.
    std::vector<SlotPool> slot_pools;
    OutputMode output_mode = OutputMode::echo;
};

struct TaskTable {
    std::map<std::string, Task, std::less<>> tasks_by_name;
    /// Serves every name that is not in `tasks_by_name`.
    std::optional<Task> fallback_task;

    /// Returns null if no task serves `name`.
    const Task* find_task(std::string_view name) const {
        const auto iterator = tasks_by_name.find(name);
        if (iterator != tasks_by_name.end()) return &iterator->second;
        return fallback_task ? &*fallback_task : nullptr;
    }
};

/// The options of ctq-worker that affect tasks.
struct TaskOptions {
    TaskOverrides overrides;
    /// The command after `--`. If set, it serves every task name, and the configured tasks are not used.
    std::optional<StringList> command;
    bool is_quiet = false;
    bool is_persistent = false;
};

/// Builds the tasks of `config`. Omits each that cannot run, and adds the cause to `errors`.
TaskTable build_configured_tasks(const Config& config, const TaskOptions& options, StringList& errors);
/// Builds the tasks that the worker runs. Throws `ErrorKind::config` if any cannot run, or if there is none.
TaskTable build_task_table(const Config& config, const TaskOptions& options);

}  // namespace ctq::worker
