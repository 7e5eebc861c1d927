#pragma once

#include <memory>
#include <string>

#include "ctq/store.hpp"

// An import builds each queue in `DIR/.ctq/import`, syncs it, and renames it into `DIR`. Imports into one directory run
// one at a time, so each can remove what a killed one has left.

namespace ctq::files {

/// Does no I/O. `options` must outlive the result.
std::unique_ptr<ImportTransaction> begin_import(std::string directory, const StoreOptions& options);

}  // namespace ctq::files
