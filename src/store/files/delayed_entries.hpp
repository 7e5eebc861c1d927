#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ctq/store.hpp"
#include "store/files/queue_directory.hpp"
#include "util/text.hpp"

// Each delayed enqueue is stored as one file, `.ctq/delayed/DUE-UNIQUE`, which DSpace does not read. `.ctq/due` holds a
// lower bound of the due times, so that recovery need not list the directory.
//
// The bound is lowered before a file is added, and raised only after files are durably removed. A file is removed only
// after its lines are durable in the queue. A crash can therefore duplicate those lines, but cannot lose them or leave
// them delayed for ever.
//
// The minimum size of `delayed` reveals a deleted file. Before a damaged or deleted file is forgotten, a line about it
// and the file's unusable bytes go to the rejected list, where they stay visible.

namespace ctq::files {

inline constexpr const char* due_file_name = "due";

/// Returns a lower bound of the due times, or `infinite_future` if no entry is delayed. If `.ctq/due` is corrupt or
/// lost it returns `epoch`, so that the caller lists the directory.
Time read_next_due_time(const QueueDirectory& queue);
/// Returns the names of the files that are due at `now` if `select_due`, and otherwise of those that are not, sorted by
/// due time.
StringList list_delayed_files(const QueueDirectory& queue, Time now, bool select_due);
/// Returns the size of each file by its name.
std::map<std::string, uint64_t> list_delayed_file_sizes(const QueueDirectory& queue);
/// Passes the entries of the file `name` to `visit_block`, flagged as delayed. Returns false if `visit_block` stopped
/// the scan. A missing file is skipped. A damaged one is a warning, and only its intact lines are visited.
bool scan_delayed_file(const QueueDirectory& queue, const std::string& name, const BlockVisitor& visit_block);

/// Durably stores `payload` as a delayed file.
void add_delayed_entries(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                         const EnqueuePayload& payload);
/// Appends the due entries to a queue file numbered `min_number` or higher, and removes their delayed files. Returns
/// whether any entry was moved.
bool enqueue_due_entries(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber min_number);
/// Cancels each delayed entry or makes it due now, as `decide_update` returns. Calls `before_removal` before each file
/// is rewritten or removed.
void update_delayed_entries(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                            const UpdateSelector& decide_update, const std::function<void()>& before_removal);

/// Appends to `problems` the damaged and the missing delayed files, and a bound in `.ctq/due` that hides a file.
void find_delayed_problems(const QueueDirectory& queue, std::vector<StateProblem>& problems);
/// Moves all damage to the rejected list, and rebuilds `.ctq/due`.
void repair_delayed_entries(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex);

}  // namespace ctq::files
