#pragma once

#include <memory>
#include <string>

#include "ctq/store.hpp"

namespace ctq::postgres {

/// Connects to the store in the schema `ctq` of the database at `url`. The first write operation creates the schema.
std::unique_ptr<ForwardTarget> open_store(const std::string& url, const StoreOptions& options);

}  // namespace ctq::postgres
