#pragma once

#include <string>
#include <string_view>

#include "store/postgres/connection.hpp"

namespace ctq::postgres {

/// Returns a location for `CorruptionError::add_location`, such as "ctq.journal (queue 'q', row 17)". `row_number` is
/// the row's `number` or `id` column. It queries the queue's name, so call it only after an error.
std::string describe_row_location(Connection& connection, std::string_view table, int64_t queue_id, int64_t row_number);

}  // namespace ctq::postgres
