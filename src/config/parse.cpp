#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/join.hpp>
#include <boost/filesystem/operations.hpp>
#include <utility>

#include "config/config.hpp"
#include "config/settings.hpp"
#include "config/toml.hpp"
#include "ctq/error.hpp"
#include "entry/syntax.hpp"
#include "os/system.hpp"

namespace ctq {
namespace {

bool is_effect_key(std::string_view key) {
    return key == "destructive" || key == "affects_others";
}

/// Reads one TOML table by its schema, and collects its errors with their line numbers.
class TableReader {
public:
    /// `errors` is `config.task_errors` or `config.fatal_errors`.
    TableReader(const toml::node& node, Config& config, StringList& errors)
        : node_(node), config_(config), errors_(errors), initial_error_count_(errors.size()) {}

    /// Stores each valid setting in `target`, and reports unknown, missing and invalid ones. `known_keys` are also
    /// accepted, and left to the caller.
    template <class Target>
    void read_settings(const settings::TableSchema<Target>& schema, Target& target, StringList known_keys = {}) {
        if (!node_.is_table()) return add_node_error(node_, fmt::format("expected a table like [{}]", schema.name));
        for (const auto& setting : schema.settings) known_keys.emplace_back(setting.key);
        report_unknown_keys(known_keys);
        for (const auto& setting : schema.settings) {
            const toml::node* value = find_value(setting.key);
            if (value == nullptr) {
                if (setting.is_required) add_key_error(setting.key, "must be given");
            } else if (const auto result = setting.assign_value(*value, target); !result) {
                add_node_error(*result.error().node, fmt::format("{} {}", quote(setting.key), result.error().message));
            }
        }
    }

    /// True if no error has been added to `errors` since construction.
    bool is_valid() const { return errors_.size() == initial_error_count_; }
    /// True if the node is a table, and `read_settings` has found no unknown key in it.
    bool has_only_known_keys() const { return node_.is_table() && !has_unknown_key_; }
    bool has_key(std::string_view key) const { return find_value(key) != nullptr; }
    const toml::node* find_value(std::string_view key) const {
        return node_.is_table() ? node_.as_table()->get(key) : nullptr;
    }
    /// Returns `FILE:LINE` of `key`, or of the table if it lacks that key.
    std::string get_key_location(std::string_view key) const {
        return format_location(has_key(key) ? *find_value(key) : node_);
    }
    /// `message` is the predicate of a sentence whose subject is `key`.
    void add_key_error(std::string_view key, std::string_view message) {
        errors_.push_back(fmt::format("{}: {} {}", get_key_location(key), quote(key), message));
    }

private:
    std::string format_location(const toml::node& node) const {
        return fmt::format("{}:{}", config_.path, node.source().begin.line);
    }

    void add_node_error(const toml::node& node, std::string_view message) {
        errors_.push_back(fmt::format("{}: {}", format_location(node), message));
    }

    void report_unknown_keys(const StringList& known_keys) {
        for (const auto& [key, value] : *node_.as_table()) {
            if (std::ranges::contains(known_keys, key.str())) continue;
            has_unknown_key_ = true;
            // The header of a task's table may be missing above this key.
            if (is_effect_key(key.str())) config_.incomplete_parts.insert(ConfigPart::task_effects);
            // These two keys select the store. Ignoring one would send entries to the wrong store, so the error is
            // fatal in every table.
            if (key == "dir" || key == "database") {
                config_.fatal_errors.push_back(fmt::format("{}: unknown key {}; it belongs above the first table",
                                                           format_location(value), quote(key.str())));
                continue;
            }
            std::string hint = format_suggestion(key.str(), known_keys);
            if (hint.empty()) hint = fmt::format("; the keys here are {}", fmt::join(known_keys, ", "));
            add_node_error(value, fmt::format("unknown key {}{}", quote(key.str()), hint));
        }
    }

    const toml::node& node_;
    Config& config_;
    StringList& errors_;
    size_t initial_error_count_;
    bool has_unknown_key_ = false;
};

/// Expands a leading `~/` in `path`, and makes it absolute. An empty `path` gives `config.base_directory`.
std::string resolve_config_path(std::string path, const Config& config) {
    if (path.empty()) return config.base_directory;
    if (path.starts_with("~/")) path.replace(0, 1, os::get_env("HOME").value_or("~"));
    return boost::filesystem::absolute(path, config.base_directory).string();
}

void read_queue_table(const std::string& name, TableReader& table, Config& config) {
    table.read_settings(settings::queue_schema, config.queues[name]);
    if (const auto result = validate_queue_name(name); !result)
        table.add_key_error(name, "is not a valid queue name: " + result.error());
}

void read_server_table(const std::string& name, TableReader& table, Config& config) {
    ServerConfig server;
    table.read_settings(settings::server_schema, server);
    if (name.empty() || !validate_field(name))
        table.add_key_error(name,
                            "is not a valid server name: it must not be empty, contain '|' or a control character, or "
                            "begin or end with a space");
    if (table.is_valid()) {
        config.servers[name] = std::move(server);
    } else {
        config.incomplete_parts.insert(ConfigPart::servers);
    }
}

void read_dspace_table(TableReader& table, Config& config) {
    DspaceConfig dspace{.source_location = table.get_key_location("command")};
    table.read_settings(settings::dspace_schema, dspace);
    if (dspace.dir) dspace.dir = resolve_config_path(*dspace.dir, config);
    dspace.task_defaults.working_directory = config.base_directory;
    if (table.is_valid()) config.dspace = std::move(dspace);
}

/// Reports settings of `task` that conflict. `server_names` has every `[servers.NAME]` table, also the invalid ones.
void check_task_combinations(const TaskConfig& task, TableReader& table, const StringList& server_names) {
    const bool has_command = table.has_key("command");
    for (const char* key : {"fail_codes", "skip_codes"}) {
        if (!has_command && table.has_key(key))
            table.add_key_error(key, "needs a 'command'; a DSpace task has a status, and no exit code");
    }
    for (const char* key : {"dspace_arguments", "needs_commit", "keep_order"}) {
        if (has_command && table.has_key(key))
            table.add_key_error(key, "applies only to a DSpace task, which has no 'command'");
    }
    if (const auto code = std::ranges::find_first_of(task.skip_codes, task.fail_codes); code != task.skip_codes.end())
        table.add_key_error("skip_codes", fmt::format("contains {}, which is also in 'fail_codes'", *code));
    if (!has_command && task.is_persistent) table.add_key_error("persistent", "needs a 'command'");
    if (!has_command && !task.servers.empty()) table.add_key_error("servers", "needs a 'command' to run there");
    if (task.servers.empty() && table.has_key("cwd") && table.find_value("cwd")->value<std::string>() == "")
        table.add_key_error("cwd", "must not be empty");
    for (const std::string& server : task.servers) {
        if (std::ranges::contains(server_names, server)) continue;
        table.add_key_error("servers", fmt::format("names {}, but there is no [servers.{}]{}", quote(server), server,
                                                   format_suggestion(server, server_names)));
    }
}

/// Records that an error may have hidden the effects of the task `name`, which is empty if it is unknown. The commands
/// that continue treat the task as destructive, because then the store accepts no truncated line of it.
void mark_effects_unknown(const std::string& name, Config& config) {
    config.incomplete_parts.insert(ConfigPart::task_effects);
    if (name.empty()) return;
    TaskEffects::Effects effects = config.effects.get_effects(name);
    effects.destructive = true;
    config.effects.set_effects(name, effects);
}

/// Records which settings may have been among the omitted lines of `table`. If the syntax error is a header without its
/// opening bracket, those lines belong to another table.
void record_omitted_settings(const TruncatedTable& table, Config& config) {
    if (table.kind == "tasks") mark_effects_unknown(table.name, config);
    if (table.kind == "servers") config.incomplete_parts.insert(ConfigPart::servers);
    for (std::string_view line : table.omitted_lines) {
        const std::string_view key = trim(consume_token(line, '='));
        if (is_effect_key(key) || key.starts_with("tasks.")) mark_effects_unknown("", config);
        if (key.starts_with("servers.")) config.incomplete_parts.insert(ConfigPart::servers);
        if (key.starts_with("queues.") || key == "database" || (key == "dir" && table.kind != "dspace"))
            config.fatal_errors.push_back(
                fmt::format("{}: a syntax error hides {}, which every command needs", config.path, quote(key)));
    }
}

/// Requires that `config.dspace` and `config.servers` have been read.
void read_task_table(const std::string& name, TableReader& table, const StringList& server_names, Config& config) {
    TaskConfig task = config.dspace && !table.has_key("command") ? config.dspace->task_defaults : TaskConfig();
    task.source_location = table.get_key_location("command");
    const StringList default_environment = std::exchange(task.environment, {});
    table.read_settings(settings::task_schema, task);
    // A later variable overrides an earlier one with the same name.
    task.environment.insert_range(task.environment.begin(), default_environment);
    const bool has_valid_name = is_normalized_task_list(name) && !name.contains(',') && validate_field(name);
    if (!has_valid_name)
        table.add_key_error(
            name, "is not a valid task name: it must not contain a space, quote, comma or '|', or begin with '-'");
    check_task_combinations(task, table, server_names);
    if (task.servers.empty()) task.working_directory = resolve_config_path(task.working_directory, config);

    // Deduplication depends on the effects, so they apply even if another setting of the table is invalid.
    TaskEffects::Effects effects = config.effects.get_effects(name);
    effects.destructive = task.is_destructive.value_or(effects.destructive);
    effects.affects_others = task.affects_others.value_or(effects.affects_others && effects.destructive);
    config.effects.set_effects(name, effects);
    // An unknown key may be a misspelled effect.
    if (!has_valid_name || !table.has_only_known_keys() ||
        table.has_key("destructive") != task.is_destructive.has_value() ||
        table.has_key("affects_others") != task.affects_others.has_value())
        mark_effects_unknown(name, config);

    const auto is_valid_server = [&](const std::string& server) { return config.servers.contains(server); };
    if (table.is_valid() && std::ranges::all_of(task.servers, is_valid_server)) config.tasks[name] = std::move(task);
}

/// Calls `read_table(name, reader)` for each table `[KEY.NAME]`. Each reader adds its errors to `errors`.
template <class ReadTable>
void for_each_named_table(const TableReader& top_level, std::string_view key, Config& config, StringList& errors,
                          ReadTable read_table) {
    const toml::node* node = top_level.find_value(key);
    if (node == nullptr) return;
    if (!node->is_table()) {
        errors.push_back(
            fmt::format("{}: {} must contain tables like [{}.NAME]", top_level.get_key_location(key), quote(key), key));
        if (key == "tasks") mark_effects_unknown("", config);
        if (key == "servers") config.incomplete_parts.insert(ConfigPart::servers);
        return;
    }
    for (const auto& [name, table_node] : *node->as_table()) {
        TableReader table(table_node, config, errors);
        read_table(std::string(name.str()), table);
    }
}

}  // namespace

void Config::check_usable() const {
    if (fatal_errors.empty()) return;
    StringList all_errors = fatal_errors;
    all_errors.append_range(task_errors);
    throw_error(ErrorKind::config, "{}", boost::join(all_errors, "\n"));
}

void Config::check_complete(ConfigPart part) const {
    if (!incomplete_parts.contains(part)) return;
    throw_error(
        ErrorKind::config, "{}\nthis command needs {}, which that error may hide; nothing was done",
        boost::join(task_errors, "\n"),
        part == ConfigPart::servers ? "the servers' settings" : "the settings 'destructive' and 'affects_others'");
}

Config parse_config(std::string_view text, const std::string& path, const std::string& base_directory) {
    Config config{.path = path, .base_directory = base_directory};
    if (base_directory.empty()) config.base_directory = boost::filesystem::path(path).parent_path().string();
    const auto document = parse_toml(std::string(text), path);
    if (!document) {
        config.fatal_errors = document.error();
        return config;
    }
    config.task_errors = document->errors;

    TableReader top_level(document->root, config, config.fatal_errors);
    top_level.read_settings(settings::top_level_schema, config, {"queues", "tasks", "servers", "dspace"});
    if (config.dir) config.dir = resolve_config_path(*config.dir, config);
    for_each_named_table(top_level, "queues", config, config.fatal_errors,
                         [&](const std::string& name, TableReader& table) { read_queue_table(name, table, config); });

    StringList server_names;
    for_each_named_table(top_level, "servers", config, config.task_errors,
                         [&](const std::string& name, TableReader& table) {
                             server_names.push_back(name);
                             read_server_table(name, table, config);
                         });
    if (const toml::node* dspace_node = top_level.find_value("dspace")) {
        TableReader table(*dspace_node, config, config.task_errors);
        read_dspace_table(table, config);
    }
    for_each_named_table(
        top_level, "tasks", config, config.task_errors,
        [&](const std::string& name, TableReader& table) { read_task_table(name, table, server_names, config); });
    for (const TruncatedTable& table : document->truncated_tables) record_omitted_settings(table, config);
    return config;
}

}  // namespace ctq
