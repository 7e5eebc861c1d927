#include "config/toml.hpp"

#include <algorithm>
#include <boost/algorithm/string/join.hpp>
#include <optional>
#include <utility>

#include "ctq/error.hpp"
#include "entry/syntax.hpp"

namespace ctq {
namespace {

constexpr size_t max_dots_per_line = 500;
constexpr size_t max_syntax_errors = 20;

/// Prevents a stack overflow: toml++ recurses once for each part of a dotted key, without a limit.
void check_key_depth(std::string_view text, const std::string& path) {
    for (size_t line_number = 1; !text.empty(); ++line_number) {
        const std::string_view line = consume_token(text, '\n');
        if (static_cast<size_t>(std::ranges::count(line, '.')) > max_dots_per_line) {
            throw_error(ErrorKind::config, "{}:{}: cannot parse the line: it has more than {} dots", path, line_number,
                        max_dots_per_line);
        }
    }
}

bool is_table_header(std::string_view line) {
    return strip_bom(line).starts_with('[');
}

/// Returns an empty table if `line` is invalid.
toml::table parse_toml_line(std::string_view line) {
    try {
        return toml::parse(consume_token(line, '\r'));
    } catch (const toml::parse_error&) {
        return {};
    }
}

bool is_valid_toml_line(std::string_view line) {
    return !parse_toml_line(line).empty();
}

/// Returns the kind and the name of the table that `header` begins, if only the worker runs what it defines.
std::optional<TruncatedTable> identify_worker_table(std::string_view header) {
    const std::string_view key = trim(strip_bom(header).substr(1));
    for (const char* kind : {"tasks", "servers", "dspace"}) {
        if (!key.starts_with(kind)) continue;
        const toml::table root = parse_toml_line(header);
        const toml::table* names = root[kind].as_table();
        return TruncatedTable{kind,
                              names == nullptr || names->empty() ? "" : std::string(names->cbegin()->first.str())};
    }
    return std::nullopt;
}

/// True if `line` is invalid, but would be valid with its value in quotes, like `timeout = 30m`.
bool has_unquoted_value(std::string_view line) {
    line = consume_token(line, '\r');
    const std::string_view key = consume_token(line, '=');
    const std::string_view value = trim(consume_token(line, '#'));
    return !value.empty() && !std::string_view("[{'").contains(value.substr(0, 1)) &&
           !is_valid_toml_line(fmt::format("{}={}", key, value)) &&
           is_valid_toml_line(fmt::format(R"({}="{}")", key, value));
}

/// Clears `lines` from the 1-based `line_number` to the end of its table, which preserves all line numbers. Returns
/// nothing, and clears nothing, unless that table is `[tasks]`, `[servers]` or `[dspace]`.
std::optional<TruncatedTable> erase_invalid_table_lines(StringList& lines, size_t line_number) {
    const auto invalid_line =
        lines.begin() + static_cast<ptrdiff_t>(std::clamp<size_t>(line_number, 1, lines.size()) - 1);
    auto header = invalid_line;
    // An error at a valid, unique header means that the previous table has an unterminated value.
    if (invalid_line != lines.begin() && is_table_header(*invalid_line) && is_valid_toml_line(*invalid_line) &&
        std::count(lines.begin(), invalid_line, *invalid_line) == 0)
        return erase_invalid_table_lines(lines, line_number - 1);
    while (header != lines.begin() && !is_table_header(*header)) --header;
    auto table = is_table_header(*header) ? identify_worker_table(*header) : std::nullopt;
    if (!table) return std::nullopt;

    // The parser reports an unclosed bracket or quote on a later line, so each call clears one more preceding line.
    auto first_erased = invalid_line;
    while (first_erased != header && first_erased->empty()) --first_erased;
    for (auto line = first_erased; line != lines.end() && (line == first_erased || !is_table_header(*line)); ++line)
        table->omitted_lines.push_back(std::exchange(*line, ""));
    return table;
}

}  // namespace

std::expected<TomlDocument, StringList> parse_toml(std::string text, const std::string& path) {
    check_key_depth(text, path);
    StringList errors;
    std::vector<TruncatedTable> truncated_tables;
    size_t last_reported_line = 0;
    for (size_t error_count = 0;; ++error_count) {
        try {
            toml::table root = toml::parse(text);
            return TomlDocument{std::move(root), errors, truncated_tables};
        } catch (const toml::parse_error& error) {
            StringList lines = split(text, '\n');
            // An error at or before `last_reported_line` is a consequence of the reported one.
            if (error.source().begin.line > last_reported_line || errors.empty()) {
                last_reported_line = error.source().begin.line;
                // The message omits the value, because it may contain a password.
                const bool is_unquoted =
                    last_reported_line - 1 < lines.size() && has_unquoted_value(lines[last_reported_line - 1]);
                errors.push_back(
                    fmt::format("{}:{}: {}{}", path, last_reported_line, error.description(),
                                is_unquoted ? R"(; a string must be in quotes, like timeout = "30m")" : ""));
            }
            auto table = erase_invalid_table_lines(lines, error.source().begin.line);
            if (error_count == max_syntax_errors || !table) return std::unexpected(errors);
            truncated_tables.push_back(std::move(*table));
            // Without the last line feed, a CRLF file would end in a lone CR, which is invalid.
            text = boost::join(lines, "\n") + "\n";
        }
    }
}

}  // namespace ctq
