#pragma once

#include <memory>
#include <string>

#include "ctq/store.hpp"

namespace ctq::files {

/// Returns the store of the queues in `directory`, in DSpace's file format. Does no I/O.
std::unique_ptr<Store> open_store(std::string directory, StoreOptions options);

}  // namespace ctq::files
