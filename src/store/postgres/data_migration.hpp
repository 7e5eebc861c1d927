#pragma once

#include "store/postgres/connection.hpp"

namespace ctq::postgres {

/// Moves the entries of schema 1 into chunks and journals: the part of migration 2 that encodes records, which SQL
/// cannot do. Entries keep their ids, so the ranges of tickets stay valid. The workers' records in `ctq.notes` are
/// applied, and their objects stay barred until their leases would have expired. A version 1 worker that is still
/// running finds its tables dropped, and can change nothing.
void migrate_version_1_entries(Connection& connection);

/// Writes tombstones for the duplicates that schema 2 deleted implicitly. Its `start` record held the id of the queue's
/// last entry, and readers skipped the started entry's duplicates up to that id.
void migrate_version_2_duplicates(Connection& connection);

}  // namespace ctq::postgres
