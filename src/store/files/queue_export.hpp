#pragma once

#include "store/files/queue_directory.hpp"

namespace ctq::files {

/// Implements `QueueTransfer::export_queue`. Bad lines, and descriptions of lost delayed entries, are added to the
/// exported rejected list, as recovery would do.
void export_queue(QueueDirectory queue, QueueSink& sink);

}  // namespace ctq::files
