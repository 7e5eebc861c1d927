#include "util/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <cctype>
#include <numeric>
#include <utility>

namespace ctq {
namespace {

/// Returns the length in bytes of the UTF-8 character at the start of `text`, or 0 if it is invalid.
size_t get_character_length(std::string_view text) {
    namespace utf = boost::locale::utf;
    const char* cursor = text.data();
    const utf::code_point code_point = utf::utf_traits<char>::decode(cursor, text.data() + text.size());
    return code_point == utf::illegal || code_point == utf::incomplete ? 0 : static_cast<size_t>(cursor - text.data());
}

bool is_terminal_control(std::string_view character) {
    if (character.size() == 1) return is_control(character[0]) && character != "\n" && character != "\t";
    return character >= "\u0080" && character <= "\u009f";
}

/// Computes the case-insensitive edit distance, in which a transposition of adjacent characters counts as one edit.
size_t compute_edit_distance(std::string_view left, std::string_view right) {
    const auto is_same_character = [&](size_t i, size_t j) {
        return equal_ignoring_case(left.substr(i - 1, 1), right.substr(j - 1, 1));
    };
    std::vector<size_t> row(right.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    std::vector<size_t> previous_row = row;
    for (size_t i = 1; i <= left.size(); ++i) {
        const std::vector<size_t> second_previous_row = std::exchange(previous_row, row);
        row[0] = i;
        for (size_t j = 1; j <= right.size(); ++j) {
            row[j] = std::min(
                {previous_row[j - 1] + (is_same_character(i, j) ? 0 : 1), previous_row[j] + 1, row[j - 1] + 1});
            if (i > 1 && j > 1 && is_same_character(i, j - 1) && is_same_character(i - 1, j))
                row[j] = std::min(row[j], second_previous_row[j - 2] + 1);
        }
    }
    return row.back();
}

}  // namespace

std::optional<size_t> parse_size(std::string_view text) {
    const size_t digit_count = std::min(text.size(), text.find_first_not_of("0123456789"));
    const auto count = parse_number<uint32_t>(text.substr(0, digit_count));
    const auto is_unit = [&](std::initializer_list<std::string_view> names) {
        return std::ranges::any_of(
            names, [&](std::string_view name) { return equal_ignoring_case(trim(text.substr(digit_count)), name); });
    };
    if (count && is_unit({"", "B"})) return *count;
    if (count && is_unit({"K", "KB", "KiB"})) return size_t{*count} << 10;
    if (count && is_unit({"M", "MB", "MiB"})) return size_t{*count} << 20;
    return std::nullopt;
}

std::string format_size(uint64_t bytes) {
    auto size = static_cast<double>(bytes);
    std::string text = format_count(bytes, "byte", "bytes");
    for (const char* unit : {"KiB", "MiB", "GiB", "TiB"}) {
        if (size < 1024) break;
        size /= 1024;
        text = fmt::format("{:.1f} {}", size, unit);
    }
    return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
    std::vector<std::string> parts;
    while (!text.empty()) parts.emplace_back(consume_token(text, separator));
    return parts;
}

bool equal_ignoring_case(std::string_view left, std::string_view right) {
    return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                      [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); });
}

bool is_utf8(std::string_view text) {
    return !contains_byte_if(text, [](char c) { return (c & 0x80) != 0; }) || to_utf8(text) == text;
}

std::string to_utf8(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        const size_t length = get_character_length(text);
        result += length == 0 ? "\ufffd" : text.substr(0, length);
        text.remove_prefix(std::max<size_t>(length, 1));
    }
    return result;
}

std::string escape_control_characters(std::string_view text) {
    if (!contains_byte_if(text, [](char c) { return (c & 0x80) != 0 || (is_forbidden(c) && c != '\n'); }))
        return std::string(text);
    std::string result;
    while (!text.empty()) {
        const size_t length = get_character_length(text);
        const std::string_view character = text.substr(0, std::max<size_t>(length, 1));
        if (length == 0 || is_terminal_control(character)) {
            for (const char c : character) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
        } else {
            result += character;
        }
        text.remove_prefix(character.size());
    }
    return result;
}

std::string quote(std::string_view text) {
    constexpr size_t max_length = 200;
    std::string result = "'";
    for (const char c : escape_control_characters(text.substr(0, max_length)))
        result += c == '\n' ? "\\n" : std::string(1, c);
    return result + (text.size() > max_length ? "...'" : "'");
}

std::string quote_for_shell(std::string_view text) {
    const auto is_shell_safe = [](char c) {
        return std::isalnum(static_cast<unsigned char>(c)) != 0 || std::string_view("-_./:@").contains(c);
    };
    if (!text.empty() && std::ranges::all_of(text, is_shell_safe)) return std::string(text);
    std::string quoted = "'";
    for (const char c : text) quoted += c == '\'' ? "'\\''" : std::string(1, c);
    return quoted + "'";
}

std::string format_shell_command(const std::vector<std::string>& arguments) {
    std::string text;
    for (const std::string& argument : arguments)
        text.append(text.empty() ? "" : " ").append(quote_for_shell(argument));
    return text;
}

std::string indent_lines(std::string_view lines, std::string_view prefix) {
    std::string text;
    while (!lines.empty()) text.append(prefix).append(consume_token(lines, '\n')).push_back('\n');
    return text;
}

std::string wrap_text(std::string_view text, size_t width, size_t indent) {
    std::string result;
    for (size_t column = indent; !text.empty();) {
        const std::string_view word = consume_token(text, ' ');
        if (column > indent) {
            const bool fits_on_line = column + 1 + word.size() <= width;
            result += fits_on_line ? " " : "\n" + std::string(indent, ' ');
            column = fits_on_line ? column + 1 : indent;
        }
        result += word;
        column += word.size();
    }
    return result;
}

size_t get_display_width(std::string_view text) {
    // fmt pads by display columns, so the width is `field_width` minus the number of padding bytes that it adds.
    const size_t field_width = 2 * text.size();
    return text.empty() ? 0 : field_width - (fmt::formatted_size("{:{}}", text, field_width) - text.size());
}

std::string format_count(uint64_t count, std::string_view singular, std::string_view plural) {
    return fmt::format("{} {}", count, count == 1 ? singular : plural);
}

std::string format_entry_count(uint64_t count) {
    return format_count(count, "entry", "entries");
}

std::optional<std::string> find_closest_name(std::string_view name, const StringList& names) {
    std::optional<std::string> closest_name;
    size_t max_distance = name.size() > 7 ? 2 : (name.size() > 3 ? 1 : 0);
    for (const std::string& candidate : names) {
        if (candidate == name || candidate.size() > name.size() + max_distance ||
            candidate.size() + max_distance < name.size())
            continue;
        const size_t distance = compute_edit_distance(name, candidate);
        if (distance > max_distance || (closest_name && distance == max_distance)) continue;
        closest_name = candidate;
        max_distance = distance;
    }
    return closest_name;
}

std::string format_suggestion(std::string_view name, const StringList& names) {
    auto suggested_name = find_closest_name(name, names);
    for (const std::string& candidate : names) {
        if (!suggested_name && name.size() > 2 && candidate.size() > name.size() && candidate.starts_with(name))
            suggested_name = candidate;
    }
    return suggested_name ? fmt::format("; did you mean {}?", quote(*suggested_name)) : "";
}

}  // namespace ctq
