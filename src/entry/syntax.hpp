#pragma once

#include <expected>
#include <string>
#include <string_view>

#include "ctq/entry.hpp"

// The syntax of an entry's line, and the error messages for invalid input.

namespace ctq {

enum class ParseError {
    none,
    blank,  ///< an empty row or the header, which is skipped without an error
    too_long,
    control_character,
    field_count,
    no_task,
    task_name,
    no_object,
    object_is_option,
};

inline constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

/// Returns `line` without surrounding blanks and leading byte-order marks.
std::string_view strip_bom(std::string_view line);

/// True if `normalize_line` would accept the task field `tasks` unchanged.
bool is_normalized_task_list(std::string_view tasks);

/// Defines the syntax of an entry. If the result is `ParseError::none`, `normalized` holds the normalized form of
/// `line`; otherwise its content is unspecified.
ParseError normalize_line(std::string_view line, std::string& normalized);

/// Returns why `line` is invalid, with the likely cause. Returns an empty string for a valid or blank line.
std::string describe_parse_error(std::string_view line);

/// Checks that `text` can be stored unchanged as a field of an entry.
std::expected<void, std::string> validate_field(std::string_view text);
/// Checks that `object` completes a valid line. `line_prefix` is the first three normalized fields, each with its `|`.
std::expected<void, std::string> validate_object(std::string_view line_prefix, std::string_view object);
std::expected<void, std::string> validate_queue_name(std::string_view name);

}  // namespace ctq
