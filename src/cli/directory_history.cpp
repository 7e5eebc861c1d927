#include "cli/directory_history.hpp"

#include <algorithm>

#include "queue/history_export.hpp"
#include "store/files/file_store.hpp"
#include "util/text.hpp"

namespace ctq::cli {

void warn_about_directory_history(Context& context, const StringList& queues, const WarningHandler& warn) {
    if (context.database_url().empty()) return;
    Store& database = context.get_store();
    try {
        const auto directory = files::open_store(context.get_directory(), {.warn = ignore});
        for (const std::string& queue : directory->list_queues()) {
            if (!queues.empty() && !std::ranges::contains(queues, queue)) continue;
            if (!lacks_history(*database.open_history(queue), *directory->open_history(queue))) continue;
            warn(
                fmt::format("{0} has history of queue {1} that the database lacks; to read it, add --database none; to "
                            "move it: ctq export {2} --database none | ctq import -",
                            directory->describe_location(), quote(queue), quote_for_shell(queue)));
        }
    } catch (const Error& error) {
        // An account that reads the database needs no access to the directory, and need not have one.
        if (error.kind() == ErrorKind::unavailable) throw;
    }
}

}  // namespace ctq::cli
