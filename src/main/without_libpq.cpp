#include <boost/filesystem/path.hpp>

#include "cli/context.hpp"
#include "os/process.hpp"
#include "os/system.hpp"

// Loading libpq takes as long as several enqueues, so only a separate executable is linked with it. An invocation that
// uses a database executes that one.

namespace ctq::cli {

void ensure_database_support(std::string_view program_name, const Config& config, char** argv) {
    const auto directory = boost::filesystem::path(os::get_executable_path()).parent_path() / CTQ_POSTGRES_DIRECTORY;
    const std::string postgres_executable =
        (directory / fmt::format("{}-postgres", program_name)).lexically_normal().string();
    export_config_copy(config);
    os::exec_program(postgres_executable, argv);
    throw_error(ErrorKind::config, "cannot use a database: there is no {}; this ctq was built without libpq",
                postgres_executable);
}

std::unique_ptr<ForwardTarget> open_database(const std::string& /*url*/, const StoreOptions& /*options*/) {
    throw std::logic_error("open_database was called in an executable that is not linked with libpq");
}

}  // namespace ctq::cli
