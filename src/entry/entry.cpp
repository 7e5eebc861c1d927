#include "ctq/entry.hpp"

#include <algorithm>

#include "entry/task_list.hpp"
#include "util/text.hpp"

namespace ctq {

Entry::Entry(std::string_view normalized_line) {
    const size_t first_separator = normalized_line.find('|');
    const size_t second_separator = normalized_line.find('|', first_separator + 1);
    *this = Entry(normalized_line, first_separator, second_separator, normalized_line.find('|', second_separator + 1));
}

std::string_view Entry::get_task(size_t task_index) const {
    for (const std::string_view task : split_task_list(tasks())) {
        if (task_index-- == 0) return task;
    }
    return {};
}

std::optional<Time> Entry::get_submit_time() const {
    if (ticket_field().size() != 13) return std::nullopt;
    const auto milliseconds = parse_number<uint64_t>(ticket_field());
    return to_optional_time(Time{Duration{milliseconds.value_or(0)}});
}

TaskEffects::TaskEffects() {
    for (const char* task : {"removeaip", "removemanifest", "restorefromaip", "restorekeepexisting",
                             "restoresinglefromaip", "replacewithaip", "replacesinglewithaip"}) {
        set_effects(task, {.destructive = true, .affects_others = true});
    }
}

void TaskEffects::set_effects(const std::string& task, Effects effects) {
    tasks_.erase(task);
    if (effects != Effects()) tasks_[task] = effects;
}

TaskEffects TaskEffects::make_empty() {
    TaskEffects effects;
    effects.tasks_.clear();
    return effects;
}

TaskEffects TaskEffects::merge_effects(const TaskEffects& other) const {
    TaskEffects merged = *this;
    for (const auto& [task, effects] : other.tasks_) {
        merged.tasks_[task].destructive |= effects.destructive;
        merged.tasks_[task].affects_others |= effects.affects_others;
    }
    return merged;
}

TaskEffects::Effects TaskEffects::get_effects(std::string_view task_list) const {
    Effects combined;
    for (const std::string_view task : split_task_list(task_list)) {
        const auto match = tasks_.find(task);
        if (match == tasks_.end()) continue;
        combined.destructive |= match->second.destructive;
        combined.affects_others |= match->second.affects_others;
    }
    return combined;
}

}  // namespace ctq
