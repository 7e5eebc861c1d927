#include "entry/syntax.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "entry/task_list.hpp"
#include "util/text.hpp"

namespace ctq {
namespace {

constexpr std::string_view header = "user|ticket|task|object";
constexpr std::string_view too_long_message = "it is longer than 64 KiB";

ParseError append_tasks(std::string_view tasks, std::string& normalized) {
    const size_t start_offset = normalized.size();
    for (const std::string_view padded_name : split_task_list(tasks)) {
        const std::string_view name = trim(padded_name);
        if (name.empty()) continue;
        if (!is_normalized_task_list(name)) return ParseError::task_name;
        if (normalized.size() > start_offset) normalized += ',';
        normalized += name;
    }
    return normalized.size() > start_offset ? ParseError::none : ParseError::no_task;
}

std::string describe_control_character(std::string_view text) {
    const bool has_utf16_bom = text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
    const auto nul_count = static_cast<size_t>(std::ranges::count(text, '\0'));
    const bool has_alternating_nuls = nul_count * 3 > text.size() && !text.contains(std::string_view("\0\0", 2));
    if (has_utf16_bom || has_alternating_nuls) return "it looks like UTF-16; save the file as UTF-8";
    if (text.contains(std::string_view("\0\0", 2)))
        return "it contains a run of zero bytes, which a power failure can leave";
    if (text.contains('\n')) return "it contains a line break; omit -0 for a list with one object per line";
    if (nul_count > 0) return "it contains a zero byte; a list from find -print0 needs --objects with -0";
    return fmt::format("it contains the control character 0x{:02x}", *std::ranges::find_if(text, is_forbidden));
}

std::string describe_field_count(std::string_view line) {
    const auto count_character = [&](char c) { return std::ranges::count(line, c); };
    std::string message =
        fmt::format("it has {}, not the 4 of {}", format_count(count_character('|') + 1, "field", "fields"), header);
    if (count_character('|') > 3) return message + "; no field may contain '|'";
    if (count_character('|') > 0) return message;
    for (const auto& [separator, name] : {std::pair{'\t', "tabs"}, {';', "semicolons"}, {',', "commas"}}) {
        if (count_character(separator) >= 3) return fmt::format("{}; the separator must be '|', not {}", message, name);
    }
    return message + "; remove a title line, or use --objects for a plain list of objects";
}

}  // namespace

std::string_view strip_bom(std::string_view line) {
    // Normalization must be idempotent, so this also removes a mark that follows another mark or blanks.
    for (line = trim(line); line.starts_with(byte_order_mark);) line = trim(line.substr(byte_order_mark.size()));
    return line;
}

bool is_normalized_task_list(std::string_view tasks) {
    char previous = ',';
    for (const char c : tasks) {
        // Every character that can be invalid is at most '-', so one comparison skips letters and digits.
        if (static_cast<unsigned char>(c) <= '-') {
            if (is_blank(c) || c == '"' || c == '\'' || (previous == ',' && (c == ',' || c == '-'))) return false;
        }
        previous = c;
    }
    return previous != ',';
}

ParseError normalize_line(std::string_view line, std::string& normalized) {
    if (line.size() > max_line_bytes) return ParseError::too_long;
    if (contains_byte_if(line, is_forbidden)) return ParseError::control_character;
    line = strip_bom(line);
    if (line.find_first_not_of(" \t|") == std::string_view::npos) return ParseError::blank;

    std::array<std::string_view, 4> fields;
    std::string_view remaining = line;
    for (size_t i = 0; i < fields.size(); ++i) {
        if (i < 3 && !remaining.contains('|')) return ParseError::field_count;
        fields[i] = trim(consume_token(remaining, '|'));
    }
    if (remaining.find_first_not_of(" \t|") != std::string_view::npos) return ParseError::field_count;

    const auto [user, ticket, tasks, object] = fields;
    normalized.assign(user.empty() ? "unknown" : user).append(1, '|').append(ticket).append(1, '|');
    if (const ParseError error = append_tasks(tasks, normalized); error != ParseError::none) return error;
    if (object.empty()) return ParseError::no_object;
    if (object.front() == '-') return ParseError::object_is_option;
    normalized.append(1, '|').append(object);
    if (normalized.size() > max_line_bytes) return ParseError::too_long;
    return equal_ignoring_case(normalized, header) ? ParseError::blank : ParseError::none;
}

std::string describe_parse_error(std::string_view line) {
    std::string normalized;
    switch (normalize_line(line, normalized)) {
        case ParseError::none:
        case ParseError::blank: return "";
        case ParseError::too_long: return std::string(too_long_message);
        case ParseError::control_character: return describe_control_character(line);
        case ParseError::field_count: return describe_field_count(line);
        case ParseError::no_task: return "the task is empty";
        case ParseError::no_object: return "the object is empty";
        case ParseError::object_is_option:
            return "the object begins with '-', so a command would parse it as an option";
        case ParseError::task_name: break;
    }
    const std::string_view tasks = trim(Entry(line).tasks());
    if (tasks.starts_with('"') || tasks.starts_with('\'')) return "its fields are quoted; save it without quotes";
    return fmt::format("a task name in {} contains a space or a quote, or begins with '-'", quote(tasks));
}

std::expected<void, std::string> validate_field(std::string_view text) {
    if (text.size() > max_line_bytes) return std::unexpected(std::string(too_long_message));
    if (contains_byte_if(text, is_forbidden)) return std::unexpected(describe_control_character(text));
    if (text.contains('|'))
        return std::unexpected("it contains '|', which separates fields; whole lines need --entries");
    if (trim(text).size() != text.size()) return std::unexpected("it begins or ends with a space or a tab");
    return {};
}

std::expected<void, std::string> validate_object(std::string_view line_prefix, std::string_view object) {
    if (object.empty()) return std::unexpected("it is empty");
    const size_t line_bytes = line_prefix.size() + object.size();
    if (line_bytes > max_line_bytes) {
        return std::unexpected(contains_byte_if(object, is_forbidden) ? describe_control_character(object)
                                                                      : "its line is longer than 64 KiB");
    }
    if (line_bytes == header.size() && equal_ignoring_case(std::string(line_prefix).append(object), header))
        return std::unexpected("its line would be parsed as the header");
    if (object.starts_with("---"))
        return std::unexpected("it looks like the line under a table's header; with psql, use -At");
    if (object.front() == '-') return std::unexpected("it begins with '-', so a command would parse it as an option");
    return validate_field(object);
}

std::expected<void, std::string> validate_queue_name(std::string_view name) {
    if (name.empty() || name.size() > 200) return std::unexpected("it must have 1 to 200 bytes");
    if (name.front() == '.' || name.front() == '-') return std::unexpected("it must not begin with '.' or '-'");
    if (name.contains('/') || contains_byte_if(name, is_control))
        return std::unexpected("it must not contain '/' or a control character");
    return {};
}

}  // namespace ctq
