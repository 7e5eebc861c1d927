#include "cli/selection.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "entry/escape.hpp"
#include "entry/task_list.hpp"
#include "history/event.hpp"

namespace ctq::cli {
namespace {

bool is_value_selected(const StringList& values, std::string_view field) {
    return values.empty() || std::ranges::contains(values, field);
}

/// Rejects an empty `glob`, a trailing backslash and an unclosed bracket, with which fnmatch would silently match
/// nothing.
std::expected<void, std::string> validate_glob(std::string_view glob) {
    std::string_view cause = glob.empty() ? "is empty" : "";
    for (size_t index = 0; index < glob.size() && cause.empty(); ++index) {
        if (glob[index] == '\\') {
            if (++index == glob.size()) cause = "ends in a backslash";
        } else if (glob[index] == '[') {
            const bool is_negated = glob.substr(index).starts_with("[!") || glob.substr(index).starts_with("[^");
            // A ] directly after [, [! or [^ is a member of the set, and does not close it.
            index = glob.find(']', index + (is_negated ? 3 : 2));
            if (index == std::string_view::npos) cause = "has a [ that is never closed";
        }
    }
    if (cause.empty()) return {};
    return std::unexpected(fmt::format(
        R"(the pattern {} {}; a pattern is like '10673/*' or '*.ti[fg]', and \[ is a bracket)", quote(glob), cause));
}

}  // namespace

void Selection::declare_options(Options& options) {
    options.add_string_list("--task", "TASK", tasks_, "Select entries that have this task. May be repeated.");
    object_list_.declare_options(options,
                                 "Select entries for the objects in this file, one per line; - is standard input.");
    declare_field_options(options);
}

void Selection::declare_field_options(Options& options) {
    options.add_string_list("--object", "OBJECT", objects_, "Select entries for this object. May be repeated.")
        .set_validator(validate_nonempty);
    options
        .add_string_list(
            "--match", "GLOB", globs_,
            "Select entries whose object matches this pattern, in which * also matches a slash. May be repeated.")
        .set_validator(validate_glob);
    options.add_string_list("--user", "U", users_, "Select this user's entries. May be repeated.");
    options
        .add_string_list(
            "--ticket", "T", tickets_,
            "Select entries with this second field, which all entries of one enqueue share. May be repeated.")
        .set_validator(validate_nonempty);
}

std::string Selection::format_field_options() const {
    StringList arguments;
    for (const auto& [name, values] :
         {std::pair{"--object", &objects_}, {"--match", &globs_}, {"--user", &users_}, {"--ticket", &tickets_}}) {
        for (const std::string& value : *values) arguments.insert(arguments.end(), {name, value});
    }
    return format_shell_command(arguments);
}

void Selection::load_objects() {
    const auto add_object = [this](std::string_view object) { named_objects_.insert(object); };
    for (const std::string& object : get_encoded_variants(objects_)) add_object(object);
    if (object_list_.path()) object_list_.read_inventory("nothing was done", add_object);
}

bool Selection::select_event(const Event& event) const {
    const auto has_event_task = [&](const std::string& task_list) {
        return std::ranges::any_of(split_task_list(task_list), [&](std::string_view task) {
            return std::ranges::contains(split_task_list(event.task), task);
        });
    };
    return record_match(
        event.has_entry() && (tasks_.empty() || std::ranges::any_of(tasks_, has_event_task)) &&
        matches_except_tasks({event.entry.user(), event.entry.ticket_field(), "", event.entry.object()}));
}

bool Selection::select_invalid_line(std::string_view line) const {
    return record_match(matches_entry(Fields{trim(consume_token(line, '|')), trim(consume_token(line, '|')),
                                             trim(consume_token(line, '|')), trim(line)}));
}

bool Selection::matches_any_failure(const Source& failed_list) const {
    bool is_match = false;
    for_each_event(
        failed_list,
        [&](const Event& event, std::string_view /*record*/) {
            is_match = is_match || (event.entry_state == EntryState::failed && matches_entry(event.entry));
        },
        ignore);

    return is_match;
}

bool Selection::may_match_any_entry(const history::PrunedEntryFilter& filter) const {
    using Field = history::PrunedEntryFilter::Field;
    const auto may_match = [&](Field field, const auto& values) {
        return values.empty() ||
               std::ranges::any_of(values, [&](const std::string& value) { return filter.may_contain(field, value); });
    };
    return !filter.empty() && may_match(Field::user, users_) && may_match(Field::ticket, tickets_) &&
           may_match(Field::task, tasks_) && may_match(Field::object, get_object_filter());
}

std::set<std::string, std::less<>> Selection::get_object_filter() const {
    return get_encoded_variants(object_list_.path() || !globs_.empty() ? StringList() : objects_);
}

bool Selection::matches_object(std::string_view object) const {
    if (!has_object_options() || is_object_named(object)) return true;
    if (globs_.empty()) return false;
    const std::string name = unescape_object(object);
    return std::ranges::any_of(globs_,
                               [&](const std::string& glob) { return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0; });
}

bool Selection::matches_except_tasks(Fields fields) const {
    return is_value_selected(users_, fields.user) && is_value_selected(tickets_, fields.ticket) &&
           matches_object(fields.object);
}

bool Selection::matches_entry(Fields fields) const {
    if (!matches_except_tasks(fields)) return false;
    // `--task` matches the whole task list or any one task in it.
    const auto is_task_selected = [this](std::string_view task) { return is_value_selected(tasks_, task); };
    return is_task_selected(fields.tasks) || std::ranges::any_of(split_task_list(fields.tasks), is_task_selected);
}

void Selection::warn_if_unmatched(const Context& context, std::string_view subject, std::string_view hint) const {
    if (!empty() && !has_matched_) context.print_warning(fmt::format("no {} matches the selection{}", subject, hint));
}

}  // namespace ctq::cli
