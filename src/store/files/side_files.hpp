#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "queue/tickets.hpp"
#include "store/files/queue_directory.hpp"

// The retired tickets, the pause deadline, and the failed and rejected lists in a queue's `.ctq`. Reads need no lock.

namespace ctq::files {

RetiredTickets read_retired_tickets(const QueueDirectory& queue);
/// Applies `update_tickets` to the retired tickets, and durably saves them if it returns true. Returns its result.
bool update_retired_tickets(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                            const std::function<bool(RetiredTickets&)>& update_tickets);

inline constexpr const char* pause_file_name = "pause";
/// If the pause's file is lost or corrupt, warns and returns `infinite_future`: the queue stays paused until it is
/// resumed.
std::optional<Time> read_pause_deadline(const QueueDirectory& queue);
void write_pause_deadline(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, std::optional<Time> until);

/// Acquires the mutex that protects `list`. For the rejected list that is the queue mutex, because compaction and
/// recovery append bad lines to it.
MutexGuard lock_list(const QueueDirectory& queue, SideList list);
std::string get_list_file_name(SideList list);
/// Returns the complete lines that `list` has now, from byte `offset` on. The source may outlive `queue`. If the end
/// of the failed list is lost, a line that is no valid record says so. The next change stores that line.
Source read_list(const QueueDirectory& queue, SideList list, uint64_t offset = 0);
/// Durably appends the complete lines that `write_lines` produces, or throws and appends none. `mutex` is the one that
/// `lock_list` acquires.
void append_to_list(const QueueDirectory& queue, const MutexGuard& mutex, SideList list,
                    const std::function<void(const Sink&)>& write_lines);

/// Replaces `list` with the lines that `edit_entries` retains. The payload that `edit_entries` returns is passed to
/// `enqueue_payload` before the list is replaced, so a crash loses no entry. `mutex` is as for `append_to_list`.
void rewrite_list_file(const QueueDirectory& queue, const MutexGuard& mutex, SideList list,
                       const ListRewriter& edit_entries, const Sink& record_events = ignore,
                       const std::function<void(const EnqueuePayload&)>& enqueue_payload = {});

/// Appends to `problems` a lost or corrupt pause, and a loss at the end of the failed list.
void find_side_file_problems(const QueueDirectory& queue, std::vector<StateProblem>& problems);

// A state file that was deleted, or cut at the end of a line, looks like a valid one. So `.ctq/NAME.size` holds a lower
// bound of the size of `NAME`: the bytes of a file, or the files of a directory.
//
// The bound is raised only after the growth is durable, and is durably lowered before anything is removed. No crash can
// therefore leave it too high. A bound that is missing or corrupt is 0, as for the files of formats 1 and 2. Writers
// hold the mutex that protects `NAME`.

uint64_t read_min_size(const QueueDirectory& queue, const std::string& name);
/// Stores `size` without a sync. A failure is only a warning, because the previous bound still holds.
void save_min_size(const QueueDirectory& queue, const std::string& name, uint64_t size);
/// Durably lowers the bound by `amount`, or to 0 if it is less than that. It needs no free disk space.
void lower_min_size(const QueueDirectory& queue, const std::string& name, uint64_t amount = UINT64_MAX);

/// Returns by how much the result of `measure_size` is below the bound of `name`, or 0. It needs no mutex. The result
/// belongs to the last of one or more calls of `measure_size`.
uint64_t find_missing_size(const QueueDirectory& queue, const std::string& name,
                           const std::function<uint64_t()>& measure_size);

}  // namespace ctq::files
