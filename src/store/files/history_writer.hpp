#pragma once

#include "history/failed_list.hpp"
#include "store/files/disk_reserve.hpp"
#include "store/files/history_log.hpp"
#include "store/files/queue_directory.hpp"

namespace ctq::files {

/// Writes events to a queue's history and failed list, and acquires their mutexes as needed. After a `MutexBusyError`,
/// the call can be repeated with the same events.
class HistoryWriter {
public:
    /// `failed_list_mutex` is the caller's guard, if it holds that mutex for this object's lifetime.
    explicit HistoryWriter(const QueueDirectory& queue, const FailedListMutexGuard* failed_list_mutex = nullptr)
        : queue_(queue), failed_list_mutex_(failed_list_mutex) {}

    /// Reserves the disk space to record the outcomes of `jobs`, and of `running_count` jobs that were claimed before.
    /// Throws if the disk is too full, and the jobs must then not start.
    void reserve_outcome_space(std::span<const Job> jobs, uint64_t running_count);
    /// Failed list records are durable on return; history records are durable after `sync`.
    void record_events(const EncodedEvents& events, const TaskEffects& effects,
                       history::FailedListWriter& failed_list_writer);
    /// Appends `events`, which must not affect the failed list.
    void append_events(std::string_view events);
    /// As `HistoryLog::begin_action`. The caller must not acquire another mutex before `sync`.
    void begin_action() { log_.begin_action(); }
    void sync() { log_.sync(); }
    /// Makes the next update read the failed list, to which this process may have added retractions.
    void mark_failed_list_changed() { is_failed_list_empty_ = false; }
    uint64_t get_event_count() const { return log_.get_event_count(); }

private:
    void update_failed_list(const EncodedEvents& events, const TaskEffects& effects,
                            history::FailedListWriter& failed_list_writer);
    /// Calls `write_records`, which needs about `byte_count` bytes. On a full disk, repeats it with the reserved space.
    void write_with_reservation(uint64_t byte_count, const std::function<void()>& write_records);
    void reclaim_space();

    const QueueDirectory& queue_;
    const FailedListMutexGuard* failed_list_mutex_;
    /// Only the queue's reader adds failures, so an empty list stays empty until this process appends to it.
    bool is_failed_list_empty_ = false;

    HistoryLog log_{queue_};
    SpaceReservation reservation_{queue_};
    /// The bytes of events since the free disk space was last checked.
    uint64_t unchecked_bytes_ = 0;
};

/// Durably records an event for each line that `ticket` has reserved. The ticket must be saved in the journal.
/// `delivery_numbers` is its `DeliveryNumberEncoder`'s encoding, partitioned by file number.
void record_removal(const QueueDirectory& queue, const FailedListMutexGuard& failed_list_mutex, const Ticket& ticket,
                    std::string_view delivery_numbers);

}  // namespace ctq::files
