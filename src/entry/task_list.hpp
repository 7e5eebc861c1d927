#pragma once

#include <ranges>
#include <string_view>

namespace ctq {

/// Returns a lazy range of the names in the comma-separated `task_list`, as views into it. An empty list has no names.
inline auto split_task_list(std::string_view task_list) {
    return task_list | std::views::split(',') | std::views::transform([](auto name) { return std::string_view(name); });
}

}  // namespace ctq
