#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ctq {

using StringList = std::vector<std::string>;

/// Removes the prefix of `remaining` up to and including the first `separator`, and returns it without the separator.
/// Consumes all of `remaining` if it has no separator.
inline std::string_view consume_token(std::string_view& remaining, char separator) {
    const std::string_view token = remaining.substr(0, remaining.find(separator));
    remaining.remove_prefix(std::min(remaining.size(), token.size() + 1));
    return token;
}

inline bool is_blank(char c) {
    return c == ' ' || c == '\t';
}

inline constexpr auto is_control = [](char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; };
/// True for a byte that no field of an entry may contain.
inline constexpr auto is_forbidden = [](char c) { return is_control(c) && c != '\t'; };

/// True if any byte of `text` satisfies `predicate`. The loop has no early exit and uses an all-ones mask, so that GCC
/// vectorizes it.
template <class Predicate>
bool contains_byte_if(std::string_view text, Predicate predicate) {
    unsigned char match_mask = 0;
    for (const char c : text) match_mask |= predicate(c) ? 0xff : 0;
    return match_mask != 0;
}

inline std::string_view trim(std::string_view text) {
    while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
    while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
    return text;
}

/// Parses all of `text` as a decimal number. Returns `nullopt` if it is malformed or out of the range of `Number`.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
    Number value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
    return value;
}

/// Parses `4096`, `4k`, `4 KiB` or `1MB` as a number of bytes. All units are powers of 1024.
std::optional<size_t> parse_size(std::string_view text);
/// Formats `bytes` as "12 bytes" or "3.4 MiB".
std::string format_size(uint64_t bytes);

std::vector<std::string> split(std::string_view text, char separator);

template <class Map>
std::vector<std::string> get_keys(const Map& map) {
    std::vector<std::string> keys;
    keys.reserve(map.size());
    for (const auto& item : map) keys.push_back(item.first);
    return keys;
}

bool equal_ignoring_case(std::string_view left, std::string_view right);

bool is_utf8(std::string_view text);
/// Replaces each byte of `text` that is not valid UTF-8 with U+FFFD.
std::string to_utf8(std::string_view text);
/// Makes `text` safe for a terminal: control characters and invalid UTF-8 become `\xNN`. Line feeds and tabs are
/// preserved.
std::string escape_control_characters(std::string_view text);
/// Formats `text` for a message: escaped, on one line, in single quotes, and truncated to 200 bytes.
std::string quote(std::string_view text);
/// Quotes `text`, if necessary, so that a POSIX shell reads it as one literal argument.
std::string quote_for_shell(std::string_view text);
std::string format_shell_command(const std::vector<std::string>& arguments);

/// Prepends `prefix` to each of `lines`, and terminates each with a line feed.
std::string indent_lines(std::string_view lines, std::string_view prefix);
/// Wraps `text` at `width` columns. The first line is assumed to start at column `indent`, and the others are indented
/// to it.
std::string wrap_text(std::string_view text, size_t width, size_t indent);
/// Returns the number of terminal columns that the UTF-8 `text` occupies.
size_t get_display_width(std::string_view text);

/// Formats `count` with its noun: "1 entry", "2 entries".
std::string format_count(uint64_t count, std::string_view singular, std::string_view plural);
std::string format_entry_count(uint64_t count);

/// Returns the element of `names`, other than `name`, with the smallest edit distance from it. The distance is at most
/// 0, 1 or 2, depending on the length of `name`.
std::optional<std::string> find_closest_name(std::string_view name, const StringList& names);
/// Returns "; did you mean 'x'?" for the closest of `names` or one that begins with `name`, or else an empty string.
std::string format_suggestion(std::string_view name, const StringList& names);

}  // namespace ctq
