#pragma once

#include <span>
#include <string_view>

namespace ctq {

/// Returns the terms of the Library of Congress's vocabulary of preservation event types.
std::span<const std::string_view> get_event_types();

/// Returns the event type of a task that has no `event_type` setting.
std::string_view get_default_event_type(std::string_view task);

}  // namespace ctq
