#pragma once

#include <set>
#include <string>

#include "cli/context.hpp"
#include "cli/object_list.hpp"
#include "cli/options.hpp"
#include "ctq/entry.hpp"
#include "ctq/event.hpp"
#include "history/pruned_entry_filter.hpp"
#include "util/string_hash_map.hpp"

namespace ctq::cli {

inline constexpr std::string_view selection_option_names = "--task, --object, --objects, --match, --user and --ticket";

/// The options that choose entries. An entry must match each kind that is given, in any of its values. `--object`,
/// `--objects` and `--match` are one kind.
class Selection {
public:
    void declare_options(Options& options);
    /// Declares all options but `--task` and `--objects`, for a command that has its own.
    void declare_field_options(Options& options);
    /// Returns the options of `declare_field_options` that were given, as shell arguments.
    std::string format_field_options() const;
    /// Reads the file of `--objects`. Call it once, before any matching function.
    void load_objects();

    bool empty() const { return tasks_.empty() && users_.empty() && tickets_.empty() && !has_object_options(); }
    bool matches_entry(const Entry& entry) const {
        return matches_entry({entry.user(), entry.ticket_field(), entry.tasks(), entry.object()});
    }
    /// Like `matches_entry`, and records a match for `has_matched` and `warn_if_unmatched`.
    bool select_entry(const Entry& entry) const { return record_match(matches_entry(entry)); }
    /// Like `select_entry` for the entry of `event`, but `--task` applies to the event's own task.
    bool select_event(const Event& event) const;
    /// Like `select_entry` for a `line` that is not a valid entry. Missing fields are empty.
    bool select_invalid_line(std::string_view line) const;
    /// True if any failure in the stored `failed_list` matches, even a resolved one. Uses constant memory.
    bool matches_any_failure(const Source& failed_list) const;
    /// False only if no entry that was added to `filter` matches.
    bool may_match_any_entry(const history::PrunedEntryFilter& filter) const;
    /// True if `--object` or `--objects` names `object`. A match of `--match` does not count.
    bool is_object_named(std::string_view object) const { return named_objects_.contains(object); }
    bool has_tickets() const { return !tickets_.empty(); }
    bool has_named_objects() const { return !named_objects_.empty(); }
    /// Returns the encoded variants of the `--object` values if no other object can match, and otherwise an empty set.
    std::set<std::string, std::less<>> get_object_filter() const;

    /// Warns if the selection is not empty and nothing has matched. `subject` is like "pending entry of queue 'q'", and
    /// `hint` is appended to the message.
    void warn_if_unmatched(const Context& context, std::string_view subject, std::string_view hint = "") const;
    bool has_matched() const { return has_matched_; }

private:
    struct Fields {
        std::string_view user;
        std::string_view ticket;
        std::string_view tasks;
        std::string_view object;
    };

    bool has_object_options() const { return !objects_.empty() || object_list_.path() || !globs_.empty(); }
    bool matches_entry(Fields fields) const;
    bool matches_except_tasks(Fields fields) const;
    bool record_match(bool is_match) const {
        has_matched_ |= is_match;
        return is_match;
    }
    bool matches_object(std::string_view object) const;

    StringList tasks_;
    StringList objects_;
    ObjectList object_list_;
    StringList globs_;
    StringList users_;
    StringList tickets_;
    StringHashMap named_objects_;
    mutable bool has_matched_ = false;
};

}  // namespace ctq::cli
