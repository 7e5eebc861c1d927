#pragma once

#include <memory>
#include <string>

#include "ctq/error.hpp"
#include "ctq/shared_state.hpp"

namespace ctq::files {

/// Returns the shared state of the store in `directory`. Each value is one file in `.ctq/board`, which is replaced by a
/// rename and never synced.
std::unique_ptr<SharedState> open_shared_state(std::string directory, WarningHandler warn);

}  // namespace ctq::files
