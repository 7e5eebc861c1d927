#pragma once

/// The build generates one string constant for each named statement in statements.sql.
namespace ctq::postgres::sql {
#include "store/postgres/statements.sql.inc"
}  // namespace ctq::postgres::sql
