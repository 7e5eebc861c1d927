#pragma once

#include <cstdint>
#include <memory>

#include "ctq/history.hpp"
#include "store/files/queue_directory.hpp"

// A queue's history is stored in `.ctq/log`. Segment N is `N.log`, or `N.zst` once it is sealed, with N in ten digits.
// The logs of segments 0 and 1 are `.ctq/history.old` and `.ctq/history`, the names used by format 1.
//
// Only the last log is appended to, under the history mutex. A sealed segment is durable before its log is deleted, and
// takes precedence if both exist. Pruning, and the gaps of format 2, are recorded in the names of hard links in `.ctq`,
// which can be created on a full disk. The head is `.ctq/head`, outside the directory whose loss it must reveal.

namespace ctq::files {

inline constexpr const char* history_directory_name = "log";
std::string get_log_file_name(uint64_t number);

/// Implements `HistoryStorage::close_log`.
using LogCloser = std::function<void(const QueueDirectory& queue, uint64_t number)>;

/// Returns the history of `queue`, or an empty history if `queue` is `std::nullopt`. Only pruning needs `close_log`.
std::unique_ptr<HistoryStorage> open_history(std::optional<QueueDirectory> queue, LogCloser close_log = nullptr);

/// Durably creates the log `number`, which becomes the last log, with a header for `start`.
os::File create_log(const HistoryMutexGuard& history_mutex, const os::Directory& history_directory, uint64_t number,
                    const ChainPosition& start);

/// Returns nothing if the file is missing or has no valid record.
std::optional<HistoryHead> read_history_head(const StateDirectory& state);
/// Durably stores `head`, unless the stored head is already at or after it.
void save_history_head(const HistoryMutexGuard& history_mutex, const StateDirectory& state, const HistoryHead& head);

/// For an import: writes a segment into a queue that no other process can see, without a sync.
void stage_segment(const StateDirectory& state, uint64_t number, const Segment& segment);
/// Syncs the staged segments, and stores the head, the pruning and the gaps of `index`. The caller then syncs `.ctq`.
void finish_staged_history(const QueueDirectory& queue, const HistoryIndex& index,
                           std::string_view pruned_entry_filter);

// The events after the history's head, which a power cut may lose. None of these functions takes a mutex.

/// True if the head covers the first `event_count` events.
bool are_events_durable(const QueueDirectory& queue, uint64_t event_count);
/// Counts the events up to the end of the last complete commit. It reads the last segment.
uint64_t count_stored_events(const QueueDirectory& queue);
/// Makes all stored events durable. Every log but the last already is.
void sync_last_log(const QueueDirectory& queue);

}  // namespace ctq::files
