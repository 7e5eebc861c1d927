#pragma once

#include <cstdint>
#include <deque>
#include <expected>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ctq/time.hpp"
#include "util/duration.hpp"
#include "util/text.hpp"

namespace ctq::cli {

/// An `Options::Validator` that rejects an empty `value`, which typically comes from an unset shell variable.
std::expected<void, std::string> validate_nonempty(const std::string& value);

/// A command's options. Parsing, help, manual pages and completion all come from this one description.
class Options {
public:
    /// Returns the error message for an invalid value.
    using Validator = std::function<std::expected<void, std::string>(const std::string& value)>;

    struct Option {
        /// "-d,--dir" or "--json".
        std::string_view names;
        /// The value's placeholder in help, such as "FILE". Empty for a flag.
        std::string_view value_name;
        std::string_view help;
        std::function<void(const std::string&)> set_value;
        /// Optional. Called before `set_value`.
        Validator validate_value;
        std::optional<std::pair<int64_t, int64_t>> range;
        const Option* required_option = nullptr;
        std::vector<const Option*> excluded_options;
        /// Another option that may be given in place of this one, and to which the same rules apply.
        const Option* alternative = nullptr;

        std::string_view long_name() const { return names.substr(names.rfind(',') + 1); }

        Option& set_validator(Validator validator) {
            validate_value = std::move(validator);
            return *this;
        }
        Option& require_option(const Option& other_option) {
            required_option = &other_option;
            return *this;
        }
        Option& exclude_option(const Option& other_option) {
            excluded_options.push_back(&other_option);
            return *this;
        }
    };

    Option& add_flag(std::string_view names, bool& target, std::string_view help);
    Option& add_string(std::string_view names, std::string_view value_name, std::optional<std::string>& target,
                       std::string_view help);
    /// Like `add_string`, but rejects an empty value.
    Option& add_nonempty_string(std::string_view names, std::string_view value_name, std::optional<std::string>& target,
                                std::string_view help);
    /// Adds a repeatable option whose values are appended to `target`.
    Option& add_string_list(std::string_view names, std::string_view value_name, StringList& target,
                            std::string_view help);
    Option& add_integer(std::string_view names, std::string_view value_name, std::optional<int64_t>& target,
                        int64_t min_value, int64_t max_value, std::string_view help);
    Option& add_duration(std::string_view names, std::optional<Duration>& target, std::string_view help);
    Option& add_time_spec(std::string_view names, std::optional<TimeSpec>& target, std::string_view help);

    const std::deque<Option>& definitions() const { return options_; }

    /// Sets the options' targets from `arguments`, and returns the operands. With `stop_at_operand`, the first operand
    /// and all later arguments are returned unparsed. Throws `ErrorKind::usage`.
    StringList parse(StringList arguments, bool stop_at_operand = false) const;

private:
    Option& add_option(Option option);

    /// A deque, so that references to an `Option` stay valid when more are added.
    std::deque<Option> options_;
};

}  // namespace ctq::cli
