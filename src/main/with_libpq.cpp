#include "cli/context.hpp"
#include "store/postgres/postgres_store.hpp"

namespace ctq::cli {

void ensure_database_support(std::string_view /*program*/, const Config& /*config*/, char** /*argv*/) {}

std::unique_ptr<ForwardTarget> open_database(const std::string& url, const StoreOptions& options) {
    return postgres::open_store(url, options);
}

}  // namespace ctq::cli
