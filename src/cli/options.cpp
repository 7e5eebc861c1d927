#include "cli/options.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "ctq/error.hpp"
#include "util/duration.hpp"

namespace ctq::cli {
namespace {

using Option = Options::Option;

/// Sets `target`, and throws `ErrorKind::usage` if it already has a different value. Keeping the last value would
/// silently drop the first, which may be a file of objects.
template <class Value>
void set_once(std::string_view names, std::optional<Value>& target, const Value& value) {
    if (target && *target != value)
        throw_error(ErrorKind::usage, "{} is given twice", names.substr(names.rfind(',') + 1));
    target = value;
}

bool looks_like_option(const std::string& argument) {
    return argument.size() > 1 && argument[0] == '-' && !parse_number<int64_t>(argument);
}

/// Newer versions of CLI11 interpret the values `{}` and `[[...]]`. A value that starts with a bracket gets this prefix
/// before parsing, and loses it afterwards.
constexpr char escape_prefix = '\001';

bool needs_escape_prefix(std::string_view value) {
    return value.starts_with('[') || value.starts_with('{') || value.starts_with(escape_prefix);
}

std::string strip_escape_prefix(const std::string& value) {
    return value.substr(value.starts_with(escape_prefix) ? 1 : 0);
}

void add_to_parser(CLI::App& app, const Option& option) {
    const auto set_value = [&option](const CLI::results_t& values) {
        for (const std::string& value : values) option.set_value(strip_escape_prefix(value));
        return true;
    };
    CLI::Option* parser_option = app.add_option(std::string(option.names), set_value)->take_all();
    if (option.value_name.empty()) parser_option->expected(0)->default_str("")->disable_flag_override();
    if (option.validate_value)
        parser_option->check([&option](const std::string& value) {
            return option.validate_value(strip_escape_prefix(value)).error_or("");
        });
    if (option.range) {
        // Normalizes the number, because CLI11's range check would parse 010 as octal.
        parser_option->transform([](const std::string& text) {
            const auto number = parse_number<int64_t>(text);
            return number ? std::to_string(*number) : text;
        });
        parser_option->check(CLI::Range(option.range->first, option.range->second));
    }
}

/// Adds to `app` only the options that `arguments` may name, and the options that those require. Building the full
/// parser would take a large part of a short command's run time.
void build_parser(CLI::App& app, const std::deque<Option>& options, const StringList& arguments) {
    std::vector<const Option*> used_options;
    for (const Option& option : options) {
        const auto may_match_option = [&](const std::string& argument) {
            return argument.starts_with('-') &&
                   (!argument.starts_with("--") || argument.starts_with(option.long_name()));
        };
        if (std::ranges::none_of(arguments, may_match_option)) continue;
        add_to_parser(app, option);
        used_options.push_back(&option);
    }
    const auto find_parser_option = [&](const Option* option) {
        return app.get_option_no_throw(std::string(option->long_name()));
    };
    // An alternative that is given takes its option's place in every rule.
    const auto resolve_alternative = [&](const Option* option) {
        const auto names_alternative = [&](std::string_view argument) {
            return consume_token(argument, '=') == option->alternative->long_name();
        };
        return option->alternative != nullptr && std::ranges::any_of(arguments, names_alternative) ? option->alternative
                                                                                                   : option;
    };
    for (const Option& option : options) {
        const Option* subject = resolve_alternative(&option);
        if (option.required_option == nullptr || !std::ranges::contains(used_options, subject)) continue;
        const Option* required_option = resolve_alternative(option.required_option);
        if (find_parser_option(required_option) == nullptr) add_to_parser(app, *required_option);
        find_parser_option(subject)->needs(find_parser_option(required_option));
    }
    for (const Option& option : options) {
        for (const Option* other_option : option.excluded_options) {
            CLI::Option* subject = find_parser_option(resolve_alternative(&option));
            const Option* resolved_option =
                other_option->alternative == &option ? other_option : resolve_alternative(other_option);
            if (subject != nullptr && find_parser_option(resolved_option) != nullptr)
                subject->excludes(find_parser_option(resolved_option));
        }
    }
}

/// Returns `arguments` with `--name=` split into `--name ""` and `escape_prefix` inserted where needed. Throws
/// `ErrorKind::usage` if an option that takes a value is followed by another option. Both cases typically come from an
/// empty shell variable, and CLI11 would consume the next argument as the value.
StringList normalize_arguments(const std::deque<Option>& options, const StringList& arguments) {
    const auto find_option = [&](std::string_view name) {
        const auto iterator = std::ranges::find_if(options, [&](const Option& option) {
            return option.long_name() == name || option.names.substr(0, option.names.find(',')) == name;
        });
        return iterator == options.end() ? nullptr : &*iterator;
    };
    StringList normalized_arguments;
    const Option* option_awaiting_value = nullptr;
    for (const std::string& argument : arguments) {
        const size_t equals_index = argument.find('=');
        const Option* option = argument.starts_with('-') ? find_option(argument.substr(0, equals_index)) : nullptr;
        if (option_awaiting_value != nullptr && (option != nullptr || argument.starts_with("--"))) {
            throw_error(ErrorKind::usage,
                        "{0} has no value, as the option {1} follows it; if that is the value, write {0}={2}",
                        option_awaiting_value->long_name(), quote(argument), quote_for_shell(argument));
        }
        const bool has_empty_value = option != nullptr && equals_index == argument.size() - 1;
        if (has_empty_value && option->value_name.empty())
            throw_error(ErrorKind::usage, "{} takes no value", option->long_name());
        normalized_arguments.push_back(has_empty_value ? argument.substr(0, equals_index) : argument);
        if (has_empty_value) normalized_arguments.emplace_back();
        const size_t value_offset = option_awaiting_value != nullptr ? 0 : equals_index + 1;
        if ((option_awaiting_value != nullptr || (option != nullptr && value_offset > 0)) &&
            needs_escape_prefix(argument.substr(value_offset)))
            normalized_arguments.back().insert(value_offset, 1, escape_prefix);
        option_awaiting_value =
            option != nullptr && equals_index == std::string::npos && !option->value_name.empty() ? option : nullptr;
    }
    return normalized_arguments;
}

}  // namespace

std::expected<void, std::string> validate_nonempty(const std::string& value) {
    if (value.empty()) return std::unexpected("expected a non-empty value");
    return {};
}

Option& Options::add_option(Option option) {
    return options_.emplace_back(std::move(option));
}

Option& Options::add_flag(std::string_view names, bool& target, std::string_view help) {
    return add_option({names, "", help, [&target](const std::string&) { target = true; }});
}

Option& Options::add_string(std::string_view names, std::string_view value_name, std::optional<std::string>& target,
                            std::string_view help) {
    return add_option(
        {names, value_name, help, [names, &target](const std::string& text) { set_once(names, target, text); }});
}

Option& Options::add_nonempty_string(std::string_view names, std::string_view value_name,
                                     std::optional<std::string>& target, std::string_view help) {
    return add_string(names, value_name, target, help).set_validator(validate_nonempty);
}

Option& Options::add_string_list(std::string_view names, std::string_view value_name, StringList& target,
                                 std::string_view help) {
    return add_option({names, value_name, help, [&target](const std::string& text) { target.push_back(text); }});
}

Option& Options::add_integer(std::string_view names, std::string_view value_name, std::optional<int64_t>& target,
                             int64_t min_value, int64_t max_value, std::string_view help) {
    const auto set_value = [names, &target](const std::string& text) {
        set_once(names, target, parse_number<int64_t>(text).value());
    };
    const auto validate_value = [](const std::string& text) -> std::expected<void, std::string> {
        if (parse_number<int64_t>(text)) return {};
        return std::unexpected(fmt::format("expected an integer, not {}", quote(text)));
    };
    return add_option({names, value_name, help, set_value, validate_value, std::pair(min_value, max_value)});
}

Option& Options::add_time_spec(std::string_view names, std::optional<TimeSpec>& target, std::string_view help) {
    const auto set_value = [names, &target](const std::string& text) {
        set_once(names, target, parse_time_spec(text).value());
    };
    const auto validate_value = [](const std::string& text) {
        return parse_time_spec(text).transform([](const TimeSpec&) {});
    };
    return add_option({names, "WHEN", help, set_value, validate_value});
}

Option& Options::add_duration(std::string_view names, std::optional<Duration>& target, std::string_view help) {
    const auto set_value = [names, &target](const std::string& text) {
        set_once(names, target, parse_duration(text).value());
    };
    const auto validate_value = [](const std::string& text) -> std::expected<void, std::string> {
        if (parse_duration(text)) return {};
        return std::unexpected(fmt::format("expected {}, not {}", duration_syntax, quote(text)));
    };
    return add_option({names, "D", help, set_value, validate_value});
}

StringList Options::parse(StringList arguments, bool stop_at_operand) const {
    if (std::ranges::none_of(arguments, [](const std::string& argument) { return argument.starts_with('-'); }))
        return arguments;

    arguments = normalize_arguments(options_, arguments);
    CLI::App app;
    app.set_help_flag();
    app.allow_extras()->prefix_command(stop_at_operand);
    build_parser(app, options_, arguments);
    try {
        // CLI11 expects a vector of arguments in reverse order.
        std::reverse(arguments.begin(), arguments.end());
        app.parse(std::move(arguments));
    } catch (const CLI::ParseError& error) {
        throw_error(ErrorKind::usage, "{}", error.what());
    }

    // With `allow_extras`, unknown options are among the remaining arguments. With `stop_at_operand`, those after the
    // first belong to the subcommand.
    StringList operands = app.remaining();
    const auto validated_end = stop_at_operand ? operands.begin() + (operands.empty() ? 0 : 1) : operands.end();
    if (const auto unknown_option = std::find_if(operands.begin(), validated_end, looks_like_option);
        unknown_option != validated_end) {
        StringList known_names;
        for (const Option& option : options_) known_names.emplace_back(option.long_name());
        throw_error(ErrorKind::usage, "unknown option {}{}", quote(*unknown_option),
                    format_suggestion(*unknown_option, known_names));
    }
    return operands;
}

}  // namespace ctq::cli
