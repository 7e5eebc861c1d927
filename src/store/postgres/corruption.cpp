#include "store/postgres/corruption.hpp"

#include "store/postgres/statements.hpp"
#include "util/text.hpp"

namespace ctq::postgres {

std::string describe_row_location(Connection& connection, std::string_view table, int64_t queue_id,
                                  int64_t row_number) {
    const auto rows = connection.select_rows<std::string_view>(sql::select_queue_name, {queue_id});
    const std::string queue = rows.empty() ? fmt::format("with id {}", queue_id) : quote(std::get<0>(rows.front()));
    return fmt::format("{} (queue {}, row {})", table, queue, row_number);
}

}  // namespace ctq::postgres
