#pragma once

#include <cstdint>
#include <expected>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ctq/entry.hpp"
#include "ctq/time.hpp"
#include "ctq/timings.hpp"
#include "os/file.hpp"
#include "util/schedule.hpp"
#include "util/text.hpp"

// The parsed configuration file. To add a setting, add a member with its default value here and a row in settings.cpp.

namespace ctq {

/// A `[queues.NAME]` table.
struct QueueConfig {
    int64_t priority = 0;
    std::optional<uint64_t> capacity;
    bool keep_duplicates = false;
    std::optional<Duration> history_retention;
    std::optional<TimeWindow> window;
};

/// A `[tasks.NAME]` table, with defaults applied. A task without a command takes its defaults from `[dspace]`.
struct TaskConfig {
    /// `FILE:LINE` of the command, or else of the table, for error messages.
    std::string source_location;
    /// The program and its arguments, with placeholders. Empty for a DSpace task.
    StringList command_arguments;
    bool is_persistent = false;
    /// Absolute for a local command. On a server it may be relative, or empty for the account's home directory.
    std::string working_directory;
    /// Additional environment variables, each as `NAME=VALUE`.
    StringList environment;
    /// 0 disables the timeout.
    Duration timeout{};
    uint32_t max_attempts = 5;
    Duration backoff = 1min;
    std::vector<int64_t> fail_codes;
    std::vector<int64_t> skip_codes;
    size_t max_batch_size = 1;
    std::optional<size_t> max_parallel;
    /// The reciprocal of the `rate` setting. 0 disables the rate limit.
    std::chrono::microseconds min_start_interval{};
    /// The number of consecutive errors that opens the circuit breaker. 0 disables it.
    uint64_t pause_after_errors = 0;
    /// The two effects as written in the table. `Config::effects` has their resolved values.
    std::optional<bool> is_destructive;
    std::optional<bool> affects_others;
    size_t max_output_bytes = 4096;
    StringList servers;
    StringList dspace_arguments;
    /// If unset, the DSpace runner derives it from the task's name.
    std::optional<bool> needs_commit;
    /// If unset, the DSpace runner derives it from the task's name.
    std::optional<bool> keep_order;
    /// A term of `get_event_types`.
    std::optional<std::string> event_type;
};

/// A `[servers.NAME]` table.
struct ServerConfig {
    /// The destination argument of ssh.
    std::string ssh;
    StringList ssh_options;
    size_t slots = 1;
    Duration heartbeat_timeout = 10s;
};

/// The `[dspace]` table.
struct DspaceConfig {
    /// `FILE:LINE` of the command, for error messages.
    std::string source_location;
    StringList command;
    std::string eperson;
    /// DSpace's own queue directory, if it is not ctq's.
    std::optional<std::string> dir;
    /// The defaults of every task that has no command.
    TaskConfig task_defaults{.max_batch_size = 200};
    size_t max_parallel = 1;
    bool status_lines = true;
    bool commits_each_item = false;
};

/// A part of the configuration that commands other than the worker need.
enum class ConfigPart { task_effects, servers };

struct Config {
    /// Absolute, or empty if there is no configuration file.
    std::string path;
    /// The directory against which relative paths are resolved.
    std::string base_directory;
    /// The hash of the file's content, with which `reload_config` detects a change.
    uint64_t hash = 0;
    /// A copy of the content for child processes, if the file is a stream that can be read only once.
    std::shared_ptr<const os::File> memory_copy;
    std::optional<std::string> dir;
    std::optional<std::string> database;
    std::map<std::string, QueueConfig> queues;
    std::map<std::string, TaskConfig> tasks;
    std::map<std::string, ServerConfig> servers;
    std::optional<DspaceConfig> dspace;
    TaskEffects effects;
    Timings timings;
    /// Errors in `[tasks]`, `[servers]` and `[dspace]`, each prefixed with `FILE:LINE`. The invalid tables are omitted,
    /// so only a command that runs no task may continue.
    StringList task_errors;
    /// The parts from which `task_errors` may have removed a setting.
    std::set<ConfigPart> incomplete_parts;
    /// All other errors. If there are any, a command may only report them.
    StringList fatal_errors;

    /// Throws `ErrorKind::config` with both lists of errors, unless `fatal_errors` is empty.
    void check_usable() const;
    /// Throws `ErrorKind::config` with `task_errors` if `part` is among `incomplete_parts`.
    void check_complete(ConfigPart part) const;

    /// Returns a path from which the content can be read again while this process is alive.
    std::string get_reload_path() const { return memory_copy ? memory_copy->get_proc_path() : path; }

    FilterRules get_filter_rules(const std::string& queue_name) const {
        return {effects, get_queue_config(queue_name).keep_duplicates};
    }
    /// Returns the defaults if the file has no table for `queue_name`.
    QueueConfig get_queue_config(const std::string& queue_name) const {
        const auto match = queues.find(queue_name);
        return match == queues.end() ? QueueConfig() : match->second;
    }
};

/// Parses `text`, the content of the file at the absolute `path`. An empty `base_directory` means the directory of
/// `path`. Throws `ErrorKind::config` for a line that is too complex to parse, and returns all other errors in the
/// result.
Config parse_config(std::string_view text, const std::string& path, const std::string& base_directory = "");

/// Reads `explicit_path` if it is set, or else the first ctq.toml in the XDG directories and /etc. Returns the defaults
/// if there is none.
Config load_config(const std::optional<std::string>& explicit_path);

/// Reads the file of `current` again. Returns `nullopt` if its content is unchanged, or if it is a stream or absent.
std::optional<Config> reload_config(const Config& current);

/// Makes `config.memory_copy`, if it is set, available to `load_config` after this process has called exec.
void export_config_copy(const Config& config);

/// Returns the queue directory to use if no option, environment variable or setting names one.
std::string get_default_directory();

/// The documentation of one setting, from the same table that the parser uses.
struct ConfigKey {
    /// The TOML table, such as `tasks.NAME`. Empty for the top level.
    std::string_view table;
    std::string_view name;
    std::string_view example;
    std::string_view description;
};

std::span<const ConfigKey> get_config_keys();

/// An option of ctq-worker that overrides a setting of every task.
struct OverrideOption {
    std::string_view name;
    /// The value's name in help text. "N" marks an integer.
    std::string_view value_name;
    std::string_view help;
};

/// The argument of each `OverrideOption`, by option name. An option that was not given is absent or unset.
using TaskOverrides = std::map<std::string_view, std::optional<std::string>>;

std::vector<OverrideOption> get_override_options();

/// Validates `argument` of the option `option_name` by the rules of the setting that it overrides.
std::expected<void, std::string> validate_override(std::string_view option_name, const std::string& argument);

/// Every argument in `overrides` must have passed `validate_override`.
void apply_overrides(const TaskOverrides& overrides, TaskConfig& task);

}  // namespace ctq
