#include "config/settings.hpp"

#include <algorithm>
#include <cassert>
#include <type_traits>
#include <vector>

namespace ctq::settings {
namespace {

constexpr int64_t max_count = 1'000'000;
constexpr auto parse_count = parse_integer_in_range<1, max_count>;

/// A `Setting::assign_value` function that converts a node with `parse_value` and stores the result in `member`.
template <auto member, auto parse_value>
constexpr auto assign_member = [](const toml::node& node, auto& target) -> std::expected<void, ValueError> {
    auto value = parse_value(node);
    if (!value) return std::unexpected(std::move(value.error()));
    target.*member = static_cast<std::remove_reference_t<decltype(target.*member)>>(std::move(*value));
    return {};
};

/// The same for a key of `[dspace]` that sets the default of a task's `member`.
template <auto member, auto parse_value>
constexpr auto assign_task_default = [](const toml::node& node, DspaceConfig& dspace) {
    return assign_member<member, parse_value>(node, dspace.task_defaults);
};

constexpr Setting<Config> top_level_settings[] = {
    {.key = "dir",
     .assign_value = assign_member<&Config::dir, parse_nonempty_string>,
     .example = R"("/dspace/ctqueues")",
     .description = "The queue directory. A relative path starts at this file's directory."},
    {.key = "database",
     .assign_value = assign_member<&Config::database, parse_string>,
     .example = R"("postgresql://ctq@db/ctq")",
     .description = "Keep the queues in this PostgreSQL database instead."},
};

constexpr Setting<QueueConfig> queue_settings[] = {
    {.key = "priority",
     .assign_value = assign_member<&QueueConfig::priority, parse_integer_in_range<-max_count, max_count>>,
     .example = "10",
     .description = "A worker serves higher priorities first. Default: 0."},
    {.key = "capacity",
     .assign_value = assign_member<&QueueConfig::capacity, parse_integer_in_range<1, INT64_MAX>>,
     .example = "100000",
     .description = "ctq enqueue refuses entries that would make the queue longer than this. Delayed entries do not "
                    "count. Default: no limit."},
    {.key = "keep_duplicates",
     .assign_value = assign_member<&QueueConfig::keep_duplicates, parse_boolean>,
     .example = "true",
     .description = "Deliver and run every entry, also a duplicate of an earlier one. Default: false."},
    {.key = "keep_history",
     .assign_value = assign_member<&QueueConfig::history_retention, parse_retention>,
     .example = R"("400d")",
     .description = "Prune older events from the history. Default: they are never pruned."},
    {.key = "window",
     .assign_value = assign_member<&QueueConfig::window, parse_time_window>,
     .example = R"("22:00-06:00")",
     .description = "Workers start tasks of this queue only between these times, in the worker's local time. A task "
                    "that is running when the window closes may finish. Default: at any time."},
};

constexpr Setting<TaskConfig> task_settings[] = {
    {.key = "command",
     .assign_value = assign_member<&TaskConfig::command_arguments, parse_command>,
     .example = R"(["clamdscan", "/archive/{object}"])",
     .description = "The program and its arguments, run without a shell in this file's directory. {object}, "
                    "{basename}, {stem}, {dirname}, {task}, {user}, {ticket}, {queue} and {slot} are filled in."},
    {.key = "persistent",
     .assign_value = assign_member<&TaskConfig::is_persistent, parse_boolean>,
     .example = "true",
     .description = "Start the command once for each slot, and write one object a line to its standard input. It "
                    "answers each with a line that begins with an exit code, optionally followed by a tab and the "
                    "object. Default: false."},
    {.key = "cwd",
     .assign_value = assign_member<&TaskConfig::working_directory, parse_string>,
     .example = R"("/srv/work")",
     .description = "The directory that the command runs in. Default: this file's directory, or on a server the "
                    "account's home directory."},
    {.key = "env",
     .assign_value = assign_member<&TaskConfig::environment, parse_environment>,
     .example = R"({ LANG = "C" })",
     .description =
         "Additional environment variables for the command. On this machine, an empty value removes the variable."},
    {.key = "timeout",
     .assign_value = assign_member<&TaskConfig::timeout, parse_duration_value>,
     .example = R"("30m")",
     .description = "Terminate the command and all its processes after this duration. Default: no timeout.",
     .override_option = {"--timeout", "D", "Override every task's timeout."}},
    {.key = "attempts",
     .assign_value = assign_member<&TaskConfig::max_attempts, parse_count>,
     .example = "5",
     .description = "How many times an entry is tried before it goes to the failed list. Default: 5.",
     .override_option = {"--attempts", "N", "Override every task's attempts."}},
    {.key = "backoff",
     .assign_value = assign_member<&TaskConfig::backoff, parse_duration_value>,
     .example = R"("1m")",
     .description = "The delay after the first error. It is four times as long after each further one, up to a week, "
                    "and has a jitter of 10% either way. Default: 1m.",
     .override_option = {"--backoff", "D", "Override every task's backoff."}},
    {.key = "fail_codes",
     .assign_value = assign_member<&TaskConfig::fail_codes, parse_exit_codes>,
     .example = "[1]",
     .description = "Exit codes that mean that the object is at fault. Its entry goes to the failed list at once, and "
                    "is not tried again."},
    {.key = "skip_codes",
     .assign_value = assign_member<&TaskConfig::skip_codes, parse_exit_codes>,
     .example = "[3]",
     .description = "Exit codes that say that the task does not apply to the object."},
    {.key = "batch",
     .assign_value = assign_member<&TaskConfig::max_batch_size, parse_count>,
     .example = "100",
     .description = "Repeat the argument that holds {object} for up to this many objects. Default: 1.",
     .override_option = {"--batch", "N", "Override every task's batch."}},
    {.key = "max_parallel",
     .assign_value = assign_member<&TaskConfig::max_parallel, parse_count>,
     .example = "2",
     .description = "The maximum number of concurrent commands of this task, across all the workers of the store."},
    {.key = "rate",
     .assign_value = assign_member<&TaskConfig::min_start_interval, parse_start_interval>,
     .example = R"("5/s")",
     .description =
         "The maximum number of starts of this task per second (/s), minute (/m), hour (/h) or day (/d), across all "
         "the workers of the store. They are spread evenly. A batch is one start. Default: no limit.",
     .override_option = {"--rate", "RATE", "Override every task's rate, as in 5/s, 100/m or 2000/h."}},
    {.key = "pause_after_errors",
     .assign_value = assign_member<&TaskConfig::pause_after_errors, parse_count>,
     .example = "10",
     .description = "Pause the task after this many consecutive errors or exits with code 75. Workers then probe it "
                    "with one entry at intervals, until one succeeds or you run ctq resume. Default: never."},
    {.key = "destructive",
     .assign_value = assign_member<&TaskConfig::is_destructive, parse_boolean>,
     .example = "true",
     .description = "The task undoes other work on its object, so deduplication and retry respect its order. Default: "
                    "true for DSpace's tasks that remove, restore or replace, else false."},
    {.key = "affects_others",
     .assign_value = assign_member<&TaskConfig::affects_others, parse_boolean>,
     .example = "true",
     .description = "The task also changes other objects than its own, as removing a collection does. No request with "
                    "another task list runs ahead of it, or counts as a duplicate of one from before it. Default: true "
                    "for DSpace's destructive tasks, else false."},
    {.key = "keep_output",
     .assign_value = assign_member<&TaskConfig::max_output_bytes, parse_output_size>,
     .example = R"("16KiB")",
     .description = "How much of a command's output the history keeps, half from its start and half from its end. At "
                    "most 1MiB; 0 keeps none. Default: 4KiB."},
    {.key = "servers",
     .assign_value = assign_member<&TaskConfig::servers, parse_string_list>,
     .example = R"(["node1"])",
     .description = "Run the command on one of these servers, over ssh."},
    {.key = "dspace_arguments",
     .assign_value = assign_member<&TaskConfig::dspace_arguments, parse_string_list>,
     .example = R"(["-p", "name=value"])",
     .description = "For a DSpace task: additional arguments for dspace curate."},
    {.key = "event_type",
     .assign_value = assign_member<&TaskConfig::event_type, parse_event_type>,
     .example = R"("fixity check")",
     .description = "The task's event type in ctq log --premis: a term of the Library of Congress's vocabulary. "
                    "Default: by the task's name, and otherwise execution."},
    {.key = "needs_commit",
     .assign_value = assign_member<&TaskConfig::needs_commit, parse_boolean>,
     .example = "false",
     .description =
         "For a DSpace task: its work counts only if DSpace commits and exits 0. If false, its status line finishes an "
         "entry. Default: false for the replication suite's tasks that transmit or remove, and for the standard tasks "
         "that only read, else true."},
    {.key = "keep_order",
     .assign_value = assign_member<&TaskConfig::keep_order, parse_boolean>,
     .example = "true",
     .description = "For a DSpace task: start DSpace for one entry at a time, in queue order, because it shuffles a "
                    "batch. Default: true for the tasks that restore or replace, else false."},
};

constexpr Setting<ServerConfig> server_settings[] = {
    {.key = "ssh",
     .assign_value = assign_member<&ServerConfig::ssh, parse_operand>,
     .example = R"("curator@node1")",
     .description = "The destination, as ssh takes it.",
     .is_required = true},
    {.key = "ssh_options",
     .assign_value = assign_member<&ServerConfig::ssh_options, parse_string_list>,
     .example = R"(["-p", "22"])",
     .description = "Additional arguments for ssh."},
    {.key = "slots",
     .assign_value = assign_member<&ServerConfig::slots, parse_integer_in_range<1, 1000>>,
     .example = "4",
     .description =
         "The maximum number of concurrent commands on the server, across all the workers of the store. Default: 1."},
    {.key = "silence",
     .assign_value = assign_member<&ServerConfig::heartbeat_timeout, parse_heartbeat_timeout>,
     .example = R"("30s")",
     .description = "The heartbeat timeout: after this long without a message from the worker, the server terminates "
                    "its commands. A longer timeout tolerates longer network interruptions, but keeps an object barred "
                    "for longer after a lost connection. Default: 10s."},
};

constexpr Setting<DspaceConfig> dspace_settings[] = {
    {.key = "command",
     .assign_value = assign_member<&DspaceConfig::command, parse_command>,
     .example = R"(["/dspace/bin/dspace"])",
     .description = "DSpace's launcher. It runs every task that has no command.",
     .is_required = true},
    {.key = "eperson",
     .assign_value = assign_member<&DspaceConfig::eperson, parse_operand>,
     .example = R"("admin@example.org")",
     .description = "The DSpace account that the tasks run as.",
     .is_required = true},
    {.key = "dir",
     .assign_value = assign_member<&DspaceConfig::dir, parse_nonempty_string>,
     .example = R"("/dspace/ctqueues")",
     .description = "DSpace's curate.taskqueue.dir. Default: ctq's queue directory."},
    {.key = "env",
     .assign_value = assign_task_default<&TaskConfig::environment, parse_environment>,
     .example = R"({ JAVA_OPTS = "-Xmx2g" })",
     .description = "Additional environment variables for DSpace. A task's own env is applied after them."},
    {.key = "batch",
     .assign_value = assign_task_default<&TaskConfig::max_batch_size, parse_count>,
     .example = "200",
     .description = "The maximum number of entries for one start of DSpace. Default: 200."},
    {.key = "max_parallel",
     .assign_value = assign_member<&DspaceConfig::max_parallel, parse_count>,
     .example = "1",
     .description =
         "The maximum number of concurrent DSpace processes, across all the workers of the store. Default: 1."},
    {.key = "timeout",
     .assign_value = assign_task_default<&TaskConfig::timeout, parse_duration_value>,
     .example = R"("6h")",
     .description = "As for a task, but for the whole batch."},
    {.key = "attempts",
     .assign_value = assign_task_default<&TaskConfig::max_attempts, parse_count>,
     .example = "5",
     .description = "As for a task."},
    {.key = "backoff",
     .assign_value = assign_task_default<&TaskConfig::backoff, parse_duration_value>,
     .example = R"("1m")",
     .description = "As for a task."},
    {.key = "status_lines",
     .assign_value = assign_member<&DspaceConfig::status_lines, parse_boolean>,
     .example = "false",
     .description =
         "Set it to false for DSpace before 7.4, which prints no status. Entries then finish as unconfirmed."},
    {.key = "commits_each_item",
     .assign_value = assign_member<&DspaceConfig::commits_each_item, parse_boolean>,
     .example = "true",
     .description = "Set it to true for DSpace 10 and later, which commits after each item of a collection. The items "
                    "before a crash then do not run again. Default: false."},
};

/// Parses `argument` as the value of the setting that the option `option_name` overrides, and stores it in `task`.
std::expected<void, std::string> apply_override(std::string_view option_name, const std::string& argument,
                                                TaskConfig& task) {
    const auto* setting = std::ranges::find(task_settings, option_name, [](const Setting<TaskConfig>& candidate) {
        return candidate.override_option.name;
    });
    assert(setting != std::end(task_settings));
    const auto get_message = [](const ValueError& error) { return error.message; };
    if (setting->override_option.value_name != "N")
        return setting->assign_value(toml::value<std::string>(argument), task).transform_error(get_message);
    const auto number = parse_number<int64_t>(argument);
    if (!number) return std::unexpected("must be an integer, not " + quote(argument));
    return setting->assign_value(toml::value<int64_t>(*number), task).transform_error(get_message);
}

}  // namespace

constexpr TableSchema<Config> top_level_schema{"", top_level_settings};
constexpr TableSchema<QueueConfig> queue_schema{"queues.NAME", queue_settings};
constexpr TableSchema<TaskConfig> task_schema{"tasks.NAME", task_settings};
constexpr TableSchema<ServerConfig> server_schema{"servers.NAME", server_settings};
constexpr TableSchema<DspaceConfig> dspace_schema{"dspace", dspace_settings};

}  // namespace ctq::settings

namespace ctq {

std::span<const ConfigKey> get_config_keys() {
    static const std::vector<ConfigKey> all_keys = [] {
        std::vector<ConfigKey> keys;
        const auto append_keys = [&](const auto& schema) {
            for (const auto& setting : schema.settings)
                keys.push_back({schema.name, setting.key, setting.example, setting.description});
        };
        append_keys(settings::top_level_schema);
        append_keys(settings::queue_schema);
        append_keys(settings::task_schema);
        append_keys(settings::server_schema);
        append_keys(settings::dspace_schema);
        return keys;
    }();
    return all_keys;
}

std::vector<OverrideOption> get_override_options() {
    std::vector<OverrideOption> options;
    for (const auto& setting : settings::task_schema.settings) {
        if (!setting.override_option.name.empty()) options.push_back(setting.override_option);
    }
    return options;
}

std::expected<void, std::string> validate_override(std::string_view option_name, const std::string& argument) {
    TaskConfig scratch_task;
    return settings::apply_override(option_name, argument, scratch_task);
}

void apply_overrides(const TaskOverrides& overrides, TaskConfig& task) {
    for (const auto& [option_name, argument] : overrides) {
        if (argument) settings::apply_override(option_name, *argument, task).value();
    }
}

}  // namespace ctq
