#pragma once

#include <expected>
#include <span>
#include <string_view>

#include "config/config.hpp"
#include "config/values.hpp"

// The table of settings. Parsing, validation, the manual and the worker's override options all derive from it.

namespace ctq::settings {

/// One key of a TOML table that is parsed into a `Target`.
template <class Target>
struct Setting {
    std::string_view key;
    /// Validates a value and stores it in the target. An invalid value leaves the target unchanged.
    std::expected<void, ValueError> (*assign_value)(const toml::node&, Target&);
    /// A valid value in TOML syntax, for the manual.
    std::string_view example;
    std::string_view description;
    bool is_required = false;
    /// Its name is empty unless an option of ctq-worker overrides the setting.
    OverrideOption override_option;
};

/// The settings of one kind of TOML table, in the manual's order.
template <class Target>
struct TableSchema {
    /// As in the table's header, such as `tasks.NAME`. Empty for the top level.
    std::string_view name;
    std::span<const Setting<Target>> settings;
};

extern const TableSchema<Config> top_level_schema;
extern const TableSchema<QueueConfig> queue_schema;
extern const TableSchema<TaskConfig> task_schema;
extern const TableSchema<ServerConfig> server_schema;
extern const TableSchema<DspaceConfig> dspace_schema;

}  // namespace ctq::settings
