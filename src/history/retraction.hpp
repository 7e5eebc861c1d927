#pragma once

#include <string_view>

namespace ctq {

/// The reasons of an error event that voids the latest success or skip of its entry's task. These strings are stored.
inline constexpr std::string_view retracted_success_reason =
    "its success is retracted, as its persistent process gave a surplus answer";
inline constexpr std::string_view retracted_skip_reason =
    "its skip is retracted, as its persistent process gave a surplus answer";

}  // namespace ctq
