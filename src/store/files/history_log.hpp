#pragma once

#include <deque>
#include <future>
#include <optional>
#include <string>

#include "history/chain.hpp"
#include "store/files/queue_directory.hpp"

// Appends are serialized by the history mutex, and become durable in this order:
//
// 1. A log is synced before the next segment appears, so only the last log can have a torn end.
// 2. A log is synced before the head moves to its end, so the head is never ahead of the durable events.
//
// After a crash, the next writer cuts off a torn end behind the head. It cuts off nothing before the head: if the log
// does not match the head, it starts a new segment and leaves the evidence as it is.

namespace ctq::files {

/// Appends events to a queue's history, and seals full logs in the background.
class HistoryLog {
public:
    explicit HistoryLog(const QueueDirectory& queue) : queue_(queue) {}
    HistoryLog(const HistoryLog&) = delete;
    HistoryLog& operator=(const HistoryLog&) = delete;

    /// Holds the history mutex until `sync`, so that the events of one action get consecutive sequence numbers. They
    /// must all have the same time. A large action is then written as sealed segments, without a log.
    void begin_action();
    /// Appends encoded events as one commit. After a `MutexBusyError`, nothing was written.
    void append_events(std::string_view events);
    /// Makes the appended events durable, and moves the head to their end.
    void sync();
    /// Starts the next log, if `number` is still the last segment.
    void close_log(uint64_t number);
    /// Seals the last log before it is full, unless it is too small for that to free any disk space.
    void seal_log_early();
    /// Returns the sequence number of the last event that this object has appended, or 0.
    uint64_t get_event_count() const { return end_.position.event_count; }

private:
    bool is_log_current() const;
    void open_last_log(const HistoryMutexGuard& history_mutex);
    void start_next_log(const HistoryMutexGuard& history_mutex);
    void sync_log();
    void append_to_log(const HistoryMutexGuard& history_mutex, std::string_view events);
    void start_sealing();
    void finish_sealing();

    void begin_bulk_segments();
    void append_to_bulk_segment(std::string_view events);
    void submit_bulk_segment();

    const QueueDirectory& queue_;
    std::optional<os::Directory> directory_;
    /// Cached descriptor for the history mutex.
    os::File lock_file_;
    os::File log_;
    /// The end of the history after this object's last append.
    HistoryHead end_;
    bool is_log_synced_ = true;
    bool is_name_synced_ = true;
    bool is_head_saved_ = true;
    /// Result of the thread that seals closed logs: a warning, or an empty string.
    std::future<std::string> sealing_result_;

    std::optional<HistoryMutexGuard> action_mutex_;
    uint64_t action_bytes_ = 0;
    /// Set while an action bypasses the log. It will be segment `end_.segment`.
    std::optional<history::SegmentText> bulk_segment_;
    Time bulk_max_time_;
    /// The threads that seal and store bulk segments, oldest first. They are declared after `action_mutex_`, so that
    /// they end before it is released.
    std::deque<std::shared_future<void>> bulk_results_;
};

/// A `LogCloser`. Throws `MutexBusyError` instead of waiting for a writer.
void close_last_log(const QueueDirectory& queue, uint64_t number);

}  // namespace ctq::files
