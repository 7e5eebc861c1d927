#pragma once

#include "store/postgres/database.hpp"

// A worker of ctq 2.0.0 that ran through a restore wrote checkpoints from its stale cache. Their low watermark can lie
// above chunks that have never run, or above the queue's last entry id, and no scan reads a chunk below it.

namespace ctq::postgres {

/// Returns a problem if the queue has hidden entries, or if its next entries would be hidden.
std::vector<StateProblem> find_hidden_entries(Database& database, const std::string& queue_name);

/// Implements `QueueAdministrator::restore_hidden_entries`.
uint64_t restore_hidden_entries(Database& database, const std::string& queue_name);

}  // namespace ctq::postgres
