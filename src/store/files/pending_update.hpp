#pragma once

#include "store/files/queue_directory.hpp"

// Cancels or reschedules pending entries by appending records to the journal of the queue's reader: a running worker,
// or otherwise this process under a temporary ticket.
//
// While this process holds the update mutex, a worker can neither claim jobs nor replace the journal. At its next claim
// the worker finds the journal longer than its own appends made it, and reloads the queue. An update therefore needs no
// reply from the worker, and takes effect even if the worker is stopped or dies. The `cancelled` events are durable in
// the history before the entries are marked as deleted.

namespace ctq::files {

/// Name of the transient link in `.ctq` whose inotify event tells watchers about an update.
inline constexpr const char* update_signal_name = "amended";

/// Calls `decide_update` for each pending entry and applies the results durably. `open_queue` opens the queue for
/// writing, and may be called more than once. `history_lengths` is stored in the `cancelled` events.
void update_pending_entries(const std::function<QueueDirectory()>& open_queue, const UpdateSelector& decide_update,
                            const std::string& history_lengths);

}  // namespace ctq::files
