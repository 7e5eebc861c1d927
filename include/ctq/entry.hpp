#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ctq/time.hpp"

namespace ctq {

inline constexpr size_t max_line_bytes = size_t{64} * 1024;

/// A non-owning view of one normalized line, `user|ticket|task|object`, without its line end.
class Entry {
public:
    Entry() = default;
    /// The separator arguments are the offsets in `line` of its three `|` characters.
    Entry(std::string_view line, size_t first_separator, size_t second_separator, size_t third_separator)
        : text_(line.data()),
          size_(static_cast<uint32_t>(line.size())),
          first_separator_(static_cast<uint16_t>(first_separator)),
          second_separator_(static_cast<uint16_t>(second_separator)),
          third_separator_(static_cast<uint16_t>(third_separator)) {}
    /// Finds the separators in `normalized_line`, which must be a valid entry.
    explicit Entry(std::string_view normalized_line);

    std::string_view line() const { return {text_, size_}; }
    std::string_view user() const { return {text_, first_separator_}; }
    /// Any text, and by default the submit time. It has nothing to do with the `Ticket` that a reader holds.
    std::string_view ticket_field() const { return get_field(first_separator_, second_separator_); }
    std::string_view tasks() const { return get_field(second_separator_, third_separator_); }
    std::string_view object() const { return get_field(third_separator_, size_); }
    /// Returns `tasks|object`, which is equal for entries that make the same request.
    std::string_view get_dedup_key() const { return get_field(second_separator_, size_); }

    /// Returns the task at `task_index` in the task list, or "" if the index is past its end.
    std::string_view get_task(size_t task_index) const;
    /// Returns the ticket field as milliseconds since 1970 if it has 13 digits.
    std::optional<Time> get_submit_time() const;

    /// Returns the same entry as a view of `line_copy`.
    Entry rebase(const char* line_copy) const {
        return {{line_copy, size_}, first_separator_, second_separator_, third_separator_};
    }

private:
    std::string_view get_field(size_t separator_offset, size_t end) const {
        return {text_ + separator_offset + 1, end - separator_offset - 1};
    }

    const char* text_ = nullptr;
    uint32_t size_ = 0;
    uint16_t first_separator_ = 0;
    uint16_t second_separator_ = 0;
    uint16_t third_separator_ = 0;
};

/// The side effects of each task that make the order of requests significant.
class TaskEffects {
public:
    struct Effects {
        /// The task undoes other work on its object.
        bool destructive = false;
        /// The task also changes other objects, so its entry is a fence in its queue.
        bool affects_others = false;

        bool operator==(const Effects&) const = default;
    };

    /// Contains the default entries for DSpace's replication tasks.
    TaskEffects();

    void set_effects(const std::string& task, Effects effects);
    /// Returns the union of the effects of the tasks in `task_list`.
    Effects get_effects(std::string_view task_list) const;
    /// Returns a table with the union of each task's effects in this table and in `other`.
    TaskEffects merge_effects(const TaskEffects& other) const;
    /// Returns an empty table, without the default entries for DSpace's replication tasks.
    static TaskEffects make_empty();
    /// Contains only the tasks that have an effect.
    const std::map<std::string, Effects, std::less<>>& by_task() const { return tasks_; }

    bool operator==(const TaskEffects&) const = default;

private:
    std::map<std::string, Effects, std::less<>> tasks_;
};

/// The settings that determine which of a queue's entries are duplicates, and which are fences.
struct FilterRules {
    TaskEffects effects;
    bool keep_duplicates = false;

    bool operator==(const FilterRules&) const = default;
};

}  // namespace ctq
