#pragma once

// Limits the recursion of toml++. No setting needs more than three levels.
#define TOML_MAX_NESTED_VALUES 16
#include <toml++/toml.h>

#include <expected>
#include <string>
#include <vector>

#include "util/text.hpp"

namespace ctq {

/// A table whose lines from a syntax error to its end were omitted.
struct TruncatedTable {
    /// "tasks", "servers" or "dspace".
    std::string kind;
    /// The NAME of `[KIND.NAME]`, or empty if the header has none or is invalid.
    std::string name;
    StringList omitted_lines;
};

struct TomlDocument {
    toml::table root;
    /// The syntax errors, each prefixed with `FILE:LINE`.
    StringList errors;
    std::vector<TruncatedTable> truncated_tables;
};

/// Parses `text`, the content of `path`. After a syntax error in a `[tasks]`, `[servers]` or `[dspace]` table, the rest
/// of that table is omitted. After any other syntax error, it returns only the errors.
std::expected<TomlDocument, StringList> parse_toml(std::string text, const std::string& path);

}  // namespace ctq
