#pragma once

#include <string>

#include "ctq/store.hpp"

namespace ctq {

/// Moves the pending entries of `queue` from `source` to `target` with their progress, and returns their number. After
/// an interruption at any point, the next call loses no entry and adds none twice.
uint64_t forward_queue(Store& source, ForwardTarget& target, const std::string& queue);

}  // namespace ctq
