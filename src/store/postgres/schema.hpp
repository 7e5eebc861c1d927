#pragma once

#include "store/postgres/connection.hpp"

namespace ctq::postgres {

/// Migrates an older schema as the role that owns it, and creates a missing one if `create_if_missing` is true. Returns
/// true if the schema exists afterwards. Throws `ErrorKind::config` if its version is newer than this program supports.
bool prepare_schema(Connection& connection, bool create_if_missing);

/// Prefetches all that `prepare_schema` reads from a schema that is up to date. Nothing may be queued after it.
void prefetch_schema_info(Connection& connection);

}  // namespace ctq::postgres
