#pragma once

#include <memory>

#include "store/postgres/database.hpp"

namespace ctq::postgres {

/// Returns the `SharedState` in the unlogged table `ctq.board`. `database` must outlive it.
std::unique_ptr<SharedState> open_shared_state(Database& database);

}  // namespace ctq::postgres
