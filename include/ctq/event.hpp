#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

#include "ctq/entry.hpp"
#include "ctq/time.hpp"

namespace ctq {

/// The order is stored in segment statistics, so new values go at the end.
enum class Outcome {
    success,
    skip,
    fail,         ///< a verdict on the object: not retried
    error,        ///< retried after a back-off
    later,        ///< retried after a back-off, without using an attempt
    unconfirmed,  ///< run by a DSpace that prints no status
    // An operator's actions on entries.
    cancelled,
    released,  ///< removed by the holder of a ticket
    retried,
    killed,
    // An operator's actions on a queue.
    paused,
    resumed,
    unlocked,  ///< a ticket or a lock was broken
    /// The entry left the queue without running, because its original has ended.
    duplicate,
};
inline constexpr size_t outcome_count = static_cast<size_t>(Outcome::duplicate) + 1;

/// The state of an entry after an event. A dropped entry has left the queue without finishing or failing.
enum class EntryState { pending, finished, failed, dropped };

/// Distinguishes events that have the same outcome. The values are stored.
enum class EventDetail {
    none = 0,
    dismissal = 1,  ///< a `cancelled` event that removed a failure from the failed list, not an entry from the queue
    undo = 2,       ///< a `retried` event that restored a cancelled entry
    /// The last event of a container's entry whose only failures are items, which are on the failed list instead.
    failed_items = 3,
};

/// A non-owning view of one event in the history or on the failed list.
struct Event {
    /// By the wall clock, so it determines no order.
    Time time;
    /// Has an empty line if the event is about the whole queue.
    Entry entry;
    /// For an action or a duplicate, the entry's whole task list.
    std::string_view task;
    Outcome outcome = Outcome::success;
    EntryState entry_state = EntryState::finished;
    uint32_t attempt = 0;
    /// This entry's share of its command's run time.
    std::chrono::microseconds run_time{};
    std::string_view server;
    /// Text for people. Code never interprets it.
    std::string_view reason;
    std::string_view output;
    /// The operator's account for an action, and empty for the outcome of a task.
    std::string_view account;
    /// The operator's `--comment`.
    std::string_view comment;
    EventDetail detail = EventDetail::none;

    // For the outcome of a command. They are empty or 0 in events that format 1 or 2 wrote.
    /// The worker's host name.
    std::string_view host;
    /// The first word of the configured command.
    std::string_view program;
    /// The SHA-256 digest of the whole configured command, in hexadecimal.
    std::string_view command_digest;
    /// Shared by all events of one run.
    uint64_t run_id = 0;
    std::optional<Time> started_at;
    /// For `killed`: the request that ended the command.
    uint64_t kill_request_id = 0;
    /// Set if `entry` was never in the queue: it is an item of the container, or the handle for the UUID, that a queued
    /// entry with the same user and ticket has as its object. This is that object.
    std::string_view parent_object;

    /// For a cancelled entry that was delayed: its due time.
    std::optional<Time> due_at;
    /// For a cancelled entry: the related entries that stayed ahead of it, as `PrecedingEntries` encodes them.
    std::string_view preceding_entries;
    /// For a cancelled entry: the length of each other queue's history, as `encode_history_lengths` returns it.
    std::string_view history_lengths;
    /// For an undo: the sequence number of the `cancelled` event. It is 0 in events that format 2 wrote.
    uint64_t cancel_sequence = 0;

    // These are set when an event is read from the history.
    /// The event's position in its queue's history, from 1.
    uint64_t sequence = 0;
    /// For a duplicate: the sequence number and the `entry_state` of its original's last event.
    uint64_t original_sequence = 0;
    EntryState original_state = EntryState::pending;

    bool has_entry() const { return !entry.line().empty(); }
    /// True if a worker recorded this as the result of an attempt that no operator interrupted.
    bool is_task_outcome() const { return account.empty() && outcome != Outcome::duplicate; }
    /// True if a worker or the holder of a ticket has worked on the object.
    bool has_run() const { return is_task_outcome() || outcome == Outcome::released || outcome == Outcome::killed; }
};

}  // namespace ctq
