#include "config/values.hpp"

#include <fmt/ranges.h>

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "config/event_types.hpp"
#include "util/duration.hpp"

namespace ctq::settings {
namespace {

/// Describes `node` for an error message. A string's content is omitted, because it may be a password.
std::string describe_node(const toml::node& node) {
    if (node.is_integer()) return std::to_string(node.as_integer()->get());
    if (node.is_boolean()) return node.as_boolean()->get() ? "true" : "false";
    if (node.is_floating_point()) return "a floating-point number";
    if (node.is_string()) return "a string";
    if (node.is_array()) return "a list";
    return node.is_table() ? "a table" : "a date or time";
}

std::unexpected<ValueError> make_value_error(const toml::node& node, std::string message) {
    return std::unexpected(ValueError{&node, std::move(message)});
}

std::unexpected<ValueError> make_mismatch_error(const toml::node& node, std::string_view expected_form) {
    return make_value_error(node, fmt::format("must be {}, not {}", expected_form, describe_node(node)));
}

/// Parses a TOML string with `parse_text`. `syntax` describes what that function accepts.
template <class Value>
ParseResult<Value> parse_quoted_value(const toml::node& node, std::optional<Value> (*parse_text)(std::string_view),
                                      std::string_view syntax) {
    if (!node.is_string()) return make_mismatch_error(node, fmt::format("in quotes: {}", syntax));
    const std::string& text = node.as_string()->get();
    if (const auto value = parse_text(text)) return *value;
    return make_value_error(node, fmt::format("must be {}, not {}", syntax, quote(text)));
}

/// Parses a TOML array with `parse_element`, and stops at the first invalid element.
template <class Element>
ParseResult<std::vector<Element>> parse_list(const toml::node& node,
                                             ParseResult<Element> (*parse_element)(const toml::node&),
                                             std::string_view expected_form) {
    if (!node.is_array()) return make_mismatch_error(node, expected_form);
    std::vector<Element> elements;
    for (const toml::node& element_node : *node.as_array()) {
        auto element = parse_element(element_node);
        if (!element) {
            return make_value_error(element_node, fmt::format("must be {}; element {} {}", expected_form,
                                                              elements.size() + 1, element.error().message));
        }
        elements.push_back(std::move(*element));
    }
    return elements;
}

std::expected<void, std::string> validate_variable_name(std::string_view name) {
    const auto is_name_character = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    if (name.empty() || std::isdigit(static_cast<unsigned char>(name.front())) != 0 ||
        !std::ranges::all_of(name, is_name_character))
        return std::unexpected("a variable's name has only letters, digits and '_', and does not begin with a digit");
    if (name.starts_with("CTQ_")) return std::unexpected("names that begin with CTQ_ are reserved for the worker");
    return {};
}

}  // namespace

ParseResult<bool> parse_boolean(const toml::node& node) {
    if (!node.is_boolean()) return make_mismatch_error(node, "true or false");
    return node.as_boolean()->get();
}

ParseResult<int64_t> parse_integer(const toml::node& node, int64_t min_value, int64_t max_value) {
    if (!node.is_integer()) return make_mismatch_error(node, "an integer");
    const int64_t value = node.as_integer()->get();
    if (value < min_value || value > max_value)
        return make_mismatch_error(node, fmt::format("from {} to {}", min_value, max_value));
    return value;
}

ParseResult<std::string> parse_string(const toml::node& node) {
    if (!node.is_string()) return make_mismatch_error(node, "a string in quotes");
    const std::string& text = node.as_string()->get();
    if (text.contains('\0')) return make_value_error(node, "must not contain a NUL byte");
    return text;
}

ParseResult<std::string> parse_nonempty_string(const toml::node& node) {
    auto text = parse_string(node);
    if (text && text->empty()) return make_value_error(node, "must not be empty");
    return text;
}

ParseResult<std::string> parse_event_type(const toml::node& node) {
    auto text = parse_string(node);
    if (!text || std::ranges::contains(get_event_types(), *text)) return text;
    return make_value_error(
        node, fmt::format("must be one of these, not {}: {}", quote(*text), fmt::join(get_event_types(), ", ")));
}

ParseResult<std::string> parse_operand(const toml::node& node) {
    auto text = parse_nonempty_string(node);
    if (text && text->starts_with('-')) return make_value_error(node, "must not begin with '-'");
    return text;
}

ParseResult<StringList> parse_string_list(const toml::node& node) {
    return parse_list(node, parse_string, R"(a list of strings, like ["one", "two"])");
}

ParseResult<StringList> parse_command(const toml::node& node) {
    auto arguments = parse_string_list(node);
    if (arguments && (arguments->empty() || arguments->front().empty()))
        return make_value_error(node, "must name a program in its first element");
    return arguments;
}

ParseResult<StringList> parse_environment(const toml::node& node) {
    if (!node.is_table()) return make_mismatch_error(node, R"(a table of strings, like { LANG = "C", THREADS = "4" })");
    StringList variables;
    for (const auto& [key, value_node] : *node.as_table()) {
        const std::string_view name = key.str();
        if (const auto result = validate_variable_name(name); !result)
            return make_value_error(value_node, fmt::format("has {}, but {}", quote(name), result.error()));
        const auto value = parse_string(value_node);
        if (!value)
            return make_value_error(value_node, fmt::format("has {}, which {}", quote(name), value.error().message));
        variables.push_back(fmt::format("{}={}", name, *value));
    }
    return variables;
}

ParseResult<std::vector<int64_t>> parse_exit_codes(const toml::node& node) {
    return parse_list(node, parse_integer_in_range<1, 255>, "a list of exit codes, like [1, 2]");
}

ParseResult<size_t> parse_output_size(const toml::node& node) {
    constexpr size_t max_bytes = size_t{1} << 20;
    const std::string text = node.is_string() ? node.as_string()->get() : describe_node(node);
    if (const auto byte_count = parse_size(text); byte_count && *byte_count <= max_bytes) return *byte_count;
    return make_value_error(node, fmt::format(R"(must be a number of bytes up to {}, or a size like "64KiB", not {})",
                                              max_bytes, node.is_string() ? quote(text) : text));
}

ParseResult<Duration> parse_duration_value(const toml::node& node) {
    return parse_quoted_value(node, parse_duration, duration_syntax);
}

ParseResult<Duration> parse_retention(const toml::node& node) {
    auto retention = parse_duration_value(node);
    if (retention && *retention == 0ms) return make_value_error(node, "must not be 0; omit it to keep all events");
    return retention;
}

ParseResult<Duration> parse_heartbeat_timeout(const toml::node& node) {
    auto timeout = parse_duration_value(node);
    if (timeout && *timeout < 1s)
        return make_value_error(node, fmt::format("must be at least 1s, not {}ms", timeout->count()));
    return timeout;
}

ParseResult<std::chrono::microseconds> parse_start_interval(const toml::node& node) {
    return parse_quoted_value(node, parse_rate, rate_syntax);
}

ParseResult<TimeWindow> parse_time_window(const toml::node& node) {
    return parse_quoted_value(node, parse_window, window_syntax);
}

}  // namespace ctq::settings
