#pragma once

#include <chrono>
#include <cstdint>
#include <expected>
#include <string>
#include <string_view>
#include <vector>

#include "config/toml.hpp"
#include "ctq/time.hpp"
#include "util/schedule.hpp"
#include "util/text.hpp"

// A parser for each type of setting. Each converts a TOML node to a validated value.

namespace ctq::settings {

struct ValueError {
    /// The invalid node, which gives the line number. It may be an element of the setting's value.
    const toml::node* node;
    /// The predicate of a sentence whose subject is the key: "must be true or false, not 3".
    std::string message;
};

template <class Value>
using ParseResult = std::expected<Value, ValueError>;

ParseResult<bool> parse_boolean(const toml::node& node);
ParseResult<int64_t> parse_integer(const toml::node& node, int64_t min_value, int64_t max_value);
template <int64_t min_value, int64_t max_value>
ParseResult<int64_t> parse_integer_in_range(const toml::node& node) {
    return parse_integer(node, min_value, max_value);
}

/// Rejects a NUL byte, which would truncate an argument or a path.
ParseResult<std::string> parse_string(const toml::node& node);
ParseResult<std::string> parse_nonempty_string(const toml::node& node);
/// A term of `get_event_types`.
ParseResult<std::string> parse_event_type(const toml::node& node);
/// Parses a string that is passed to a program as an operand, and so must be neither empty nor like an option.
ParseResult<std::string> parse_operand(const toml::node& node);
ParseResult<StringList> parse_string_list(const toml::node& node);
/// Parses a list of strings whose first element names a program.
ParseResult<StringList> parse_command(const toml::node& node);
/// Parses a table of environment variables, and returns each as `NAME=VALUE`.
ParseResult<StringList> parse_environment(const toml::node& node);
ParseResult<std::vector<int64_t>> parse_exit_codes(const toml::node& node);
/// Parses a number of bytes or a string like "64KiB", up to 1 MiB.
ParseResult<size_t> parse_output_size(const toml::node& node);

ParseResult<Duration> parse_duration_value(const toml::node& node);
/// Parses a duration other than 0.
ParseResult<Duration> parse_retention(const toml::node& node);
/// Parses a duration of at least one second.
ParseResult<Duration> parse_heartbeat_timeout(const toml::node& node);
/// Parses a rate like "5/s", and returns the interval between two starts.
ParseResult<std::chrono::microseconds> parse_start_interval(const toml::node& node);
ParseResult<TimeWindow> parse_time_window(const toml::node& node);

}  // namespace ctq::settings
