#include "worker/command_line.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "entry/escape.hpp"
#include "worker/script_guard.hpp"

namespace ctq::worker {
namespace {

/// Returns the placeholder names, indexed by `Field`.
const StringList& get_field_names() {
    static const StringList names{"object", "basename", "stem", "dirname", "task", "user", "ticket", "queue", "slot"};
    return names;
}

constexpr std::string_view safe_usage_hint =
    R"(pass the value as an argument of its own: ["sh", "-c", "cat -- \"$1\" | wc", "sh", "{object}"])";

bool is_identifier(std::string_view text) {
    const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0 || c == '_'; };
    return !text.empty() && is_letter(text.front()) &&
           std::ranges::all_of(text, [&](unsigned char c) { return is_letter(c) || std::isdigit(c) != 0 || c == '-'; });
}

/// Returns true for GNU parallel's placeholders. They are rejected rather than passed on as literal text.
bool is_gnu_parallel_placeholder(std::string_view text) {
    return text == "." || text == "/" || text == "//" || text == "/." || text == "#" || text == "%";
}

/// Returns true if `{name}` after `prefix` is another program's syntax, like the shell's `${HOME}` or curl's
/// `%{http_code}`. `${object}` is not, because its author expects a value there.
bool is_foreign_placeholder(std::string_view prefix, std::string_view name) {
    const bool is_field_name =
        name == "object" || name == "task" || name == "user" || name == "ticket" || name == "queue";
    return (prefix.ends_with('$') || prefix.ends_with('%')) && !is_field_name;
}

std::string describe_unknown_placeholder(std::string_view name) {
    const auto closest_name = find_closest_name(name, get_field_names());
    const std::string hint = closest_name
                                 ? fmt::format("did you mean {{{}}}? To", *closest_name)
                                 : fmt::format("expected one of {{{}}}; to", fmt::join(get_field_names(), "}, {"));
    return fmt::format("has the unknown placeholder {{{0}}}; {1} pass the literal text {{{0}}}, write {{{{{0}}}}}",
                       name, hint);
}

std::string_view strip_trailing_slashes(std::string_view path) {
    while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
    return path;
}

std::string_view get_basename(std::string_view path) {
    path = strip_trailing_slashes(path);
    return path == "/" ? path : path.substr(path.rfind('/') + 1);
}

std::string_view get_stem(std::string_view path) {
    const std::string_view name = get_basename(path);
    const size_t dot_index = name.rfind('.');
    return dot_index == std::string_view::npos || name.find_first_not_of('.') > dot_index ? name
                                                                                          : name.substr(0, dot_index);
}

std::string_view get_dirname(std::string_view path) {
    path = strip_trailing_slashes(path);
    const size_t slash_index = path.rfind('/');
    return slash_index == std::string_view::npos ? "." : strip_trailing_slashes(path.substr(0, slash_index + 1));
}

bool has_parent_component(std::string_view path) {
    while (path.contains("..")) {
        if (consume_token(path, '/') == "..") return true;
    }
    return false;
}

}  // namespace

CommandLine::CommandLine(const StringList& argv) {
    const std::vector<bool> is_script_argument = find_script_arguments(argv);
    // `{}` means the object only if no argument has `{object}`, so the second pass runs only in that case.
    for (const bool is_empty_placeholder_enabled : {false, true}) {
        arguments_.clear();
        for (size_t i = 0; i < argv.size(); ++i)
            arguments_.push_back(
                parse_argument(argv[i], is_script_argument[i], is_empty_placeholder_enabled && !is_script_argument[i]));
        const auto has_object_placeholder = [](const Argument& argument) {
            return argument.has_field_in_range(Field::object, Field::object);
        };
        if (std::ranges::any_of(arguments_, has_object_placeholder)) return;
    }
}

CommandLine::Argument CommandLine::parse_argument(const std::string& argument_text, bool is_script,
                                                  bool is_empty_placeholder_enabled) {
    Argument argument{.source = argument_text, .is_script = is_script};
    for (std::string_view remaining_text = argument_text; !remaining_text.empty();) {
        const size_t close_index = remaining_text.find('}');
        const size_t open_index =
            close_index == std::string_view::npos ? close_index : remaining_text.rfind('{', close_index);
        argument.suffix += remaining_text.substr(0, open_index == std::string_view::npos
                                                        ? std::min(close_index, remaining_text.size() - 1) + 1
                                                        : open_index);
        const std::string_view name = open_index == std::string_view::npos
                                          ? ""
                                          : remaining_text.substr(open_index + 1, close_index - open_index - 1);
        remaining_text.remove_prefix(std::min(close_index, remaining_text.size() - 1) + 1);
        if (open_index == std::string_view::npos) continue;

        const bool is_object = name.empty() && is_empty_placeholder_enabled;
        const bool is_placeholder =
            (is_object || is_identifier(name) || (!is_script && is_gnu_parallel_placeholder(name))) &&
            !is_foreign_placeholder(argument.suffix, name);
        const auto field_name = std::ranges::find(get_field_names(), is_object ? "object" : name);
        if (is_placeholder && argument.suffix.ends_with('{') && remaining_text.starts_with('}')) {
            // `{{name}}` is the literal `{name}`. The outer braces are copied as ordinary text.
            argument.suffix += name;
        } else if (is_placeholder && field_name != get_field_names().end()) {
            argument.parts.push_back(
                {std::exchange(argument.suffix, {}), static_cast<Field>(field_name - get_field_names().begin())});
        } else {
            argument.suffix += fmt::format("{{{}}}", name);
            if (is_placeholder) argument.parse_error = describe_unknown_placeholder(name);
        }
    }
    return argument;
}

bool CommandLine::Argument::has_field_in_range(Field first, Field last) const {
    return std::ranges::any_of(parts, [&](const Part& part) { return part.field >= first && part.field <= last; });
}

bool CommandLine::has_placeholder() const {
    return std::ranges::any_of(
        arguments_, [](const Argument& argument) { return argument.has_field_in_range(Field::object, Field::queue); });
}

bool CommandLine::has_slot() const {
    return std::ranges::any_of(
        arguments_, [](const Argument& argument) { return argument.has_field_in_range(Field::slot, Field::slot); });
}

std::expected<void, std::string> CommandLine::validate_placeholder_use(const Argument& argument) {
    std::string pattern;
    for (const Part& part : argument.parts) pattern += part.prefix + "{}";
    pattern += argument.suffix;
    if (argument.is_script || is_code_like(pattern)) {
        return std::unexpected(
            fmt::format("has a placeholder in {}, where a shell or an interpreter could run it as code; {}{}",
                        quote(argument.source), safe_usage_hint,
                        argument.is_script ? "" : "; if it is only a path, begin it with / or ./"));
    }
    const std::string& prefix = argument.parts.front().prefix;
    if (prefix != "-" && prefix != "--") return {};
    return std::unexpected(
        fmt::format("has a placeholder directly after the dashes of {}, so a value would be parsed as an option",
                    quote(argument.source)));
}

std::expected<void, std::string> CommandLine::validate_syntax(bool is_batched) const {
    if (!arguments_.front().parts.empty()) {
        return std::unexpected(
            "has a placeholder in the program's name, which would let an entry choose the program; give the program "
            "and each of its arguments as separate strings");
    }
    bool has_object_argument = false;
    for (const Argument& argument : arguments_) {
        if (!argument.parse_error.empty()) return std::unexpected(argument.parse_error);
        // `{slot}` is a number that the worker generates, so it is safe in any position.
        if (argument.has_field_in_range(Field::object, Field::queue)) {
            if (auto validation = validate_placeholder_use(argument); !validation) return validation;
        }
        if (is_batched && argument.has_field_in_range(Field::user, Field::ticket))
            return std::unexpected("has {user} or {ticket}, which differ within a batch; set batch to 1");
        has_object_argument |= argument.has_object_field();
    }
    if (is_batched && !has_object_argument) return std::unexpected("has no {object} to repeat for a batch");
    return {};
}

std::expected<void, std::string> CommandLine::validate_persistent() const {
    for (const Argument& argument : arguments_) {
        if (!argument.has_object_field() && !argument.has_field_in_range(Field::user, Field::ticket)) continue;
        return std::unexpected(fmt::format(
            "is persistent, so it reads the objects from its standard input, and cannot take the per-entry placeholder "
            "in {}",
            quote(argument.source)));
    }
    return validate_syntax(false);
}

std::string CommandLine::get_field_value(Field field, const Job& job, const RunParameters& parameters) {
    const Entry entry = job.entry();
    switch (field) {
        case Field::object: return unescape_object(entry.object());
        case Field::basename: return std::string(get_basename(unescape_object(entry.object())));
        case Field::stem: return std::string(get_stem(unescape_object(entry.object())));
        case Field::dirname: return std::string(get_dirname(unescape_object(entry.object())));
        case Field::task: return std::string(job.task());
        case Field::user: return std::string(entry.user());
        case Field::ticket: return std::string(entry.ticket_field());
        case Field::queue: return std::string(parameters.queue);
        case Field::slot: break;
    }
    return std::to_string(parameters.slot);
}

/// Expands in a single pass, so that braces in a value stay literal.
std::string CommandLine::expand_argument(const Argument& argument, const Job& job, const RunParameters& parameters) {
    std::string text;
    for (const Part& part : argument.parts)
        text.append(part.prefix).append(get_field_value(part.field, job, parameters));
    return text += argument.suffix;
}

std::expected<void, std::string> CommandLine::validate_job(const Job& job) const {
    // Fast path: a line with no '-' and no ".." is safe, unless an empty ticket field exposes a literal '-'.
    const std::string_view line = job.entry().line();
    if (!contains_byte_if(line, [](char c) { return c == '-'; }) && !line.contains("..") &&
        !job.entry().ticket_field().empty())
        return {};

    for (const Argument& argument : arguments_) {
        std::string text;
        for (const Part& part : argument.parts) {
            text += part.prefix;
            const std::string value = get_field_value(part.field, job, {"queue"});
            if (text.contains('/') && !part.prefix.contains('?') && has_parent_component(value)) {
                return std::unexpected(
                    fmt::format("{} has a '..' component, so it could escape from the directory in {}", quote(value),
                                quote(argument.source)));
            }
            text += value;
        }
        text += argument.suffix;
        if (text.starts_with('-') && !argument.source.starts_with('-'))
            return std::unexpected(fmt::format("{} would be parsed as an option", quote(text)));
    }
    return {};
}

size_t CommandLine::count_fitting_jobs(std::span<const Job> jobs, size_t max_bytes) const {
    constexpr size_t max_name_bytes = 200;
    size_t used_bytes = 0;
    size_t bytes_per_job = 0;
    size_t object_copy_count = 0;
    for (const Argument& argument : arguments_) {
        size_t argument_bytes = argument.source.size() + 1 + sizeof(char*);
        if (argument.has_field_in_range(Field::task, Field::queue))
            argument_bytes += argument.parts.size() * (max_name_bytes + jobs.front().task().size());
        if (argument.has_object_field()) {
            bytes_per_job += argument_bytes;
            object_copy_count += argument.parts.size();
        } else {
            used_bytes += argument_bytes;
        }
    }
    size_t job_count = 0;
    for (; job_count < jobs.size(); ++job_count) {
        used_bytes += bytes_per_job + object_copy_count * jobs[job_count].entry().object().size();
        if (used_bytes > max_bytes) break;
    }
    return std::max<size_t>(job_count, 1);
}

StringList CommandLine::expand_arguments(const RunParameters& parameters, std::span<const Job> jobs) const {
    StringList argv;
    argv.reserve(arguments_.size() + jobs.size());
    for (const Argument& argument : arguments_) {
        for (const Job& job : argument.has_object_field() ? jobs : jobs.first(1))
            argv.push_back(expand_argument(argument, job, parameters));
    }
    return argv;
}

std::expected<void, std::string> validate_persistent_job(const Job& job) {
    const std::string_view object = job.entry().object();
    if (!has_escape_prefix(object) || unescape_object(object).find_first_of("\r\n") == std::string::npos) return {};
    return std::unexpected("its name contains a line break, so it cannot be sent to a persistent command as one line");
}

StringList make_job_environment(const RunParameters& parameters, std::span<const Job> jobs) {
    const Job& job = jobs.front();
    const auto format_job_variable = [&](std::string_view name, std::string_view value) {
        return fmt::format("{}={}", name, jobs.size() == 1 ? value : "");
    };
    return {format_job_variable("CTQ_OBJECT", unescape_object(job.entry().object())),
            format_job_variable("CTQ_ENTRY_USER", job.entry().user()),
            format_job_variable("CTQ_TICKET", job.entry().ticket_field()),
            fmt::format("CTQ_TASK={}", job.task()),
            fmt::format("CTQ_QUEUE={}", parameters.queue),
            fmt::format("CTQ_SLOT={}", parameters.slot),
            fmt::format("CTQ_ATTEMPT={}", job.state.attempt_count + (jobs.size() == 1 ? 0 : 1))};
}

}  // namespace ctq::worker
