#pragma once

#include "cli/context.hpp"

namespace ctq::cli {

/// If a database is selected, warns about each of `queues` whose history in the queue directory the database lacks.
/// Empty `queues` means all queues of the directory.
void warn_about_directory_history(Context& context, const StringList& queues, const WarningHandler& warn);

}  // namespace ctq::cli
