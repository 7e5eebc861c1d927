#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ctq/bytes.hpp"
#include "ctq/holder.hpp"
#include "ctq/job.hpp"
#include "history/cancel_order.hpp"
#include "history/event_log.hpp"

namespace ctq {

/// What an operator does to a set of entries, or to a queue.
struct AuditAction {
    Outcome outcome = Outcome::cancelled;
    Time time;
    std::string reason;
    EventDetail detail = EventDetail::none;
};

/// The operator's `--comment`. Like the account, it belongs to the whole process, and goes into every action's events.
std::optional<std::string>& get_action_comment();

/// Encodes the events of one action by this process's account.
class AuditEventWriter {
public:
    /// `out` receives encoded events, a few hundred KiB at a time.
    AuditEventWriter(AuditAction action, Sink out);
    AuditEventWriter(const AuditEventWriter&) = delete;
    AuditEventWriter& operator=(const AuditEventWriter&) = delete;

    /// For a cancel: makes each event of a `ScannedEntry` store the entry's order. `history_lengths` is the result of
    /// `history::encode_history_lengths`. The caller then passes all entries in queue order to `record_action` or
    /// `add_retained`.
    void track_order(const TaskEffects& effects, std::string history_lengths);
    /// Notes an entry that stays in the queue, and writes no event.
    void add_retained(const ScannedEntry& scanned);

    /// Without `entry`, the action is on the whole queue.
    void record_action(const Entry& entry = {});
    /// Adds a cancelled entry, with its due time if it is delayed, so that an undo can delay it again.
    void record_action(const ScannedEntry& scanned);
    /// Adds a restored entry, with the sequence number of its `cancelled` event.
    void add_undo(const Entry& entry, uint64_t cancel_sequence);
    /// Adds a duplicate whose original was added `distance` events earlier.
    void add_duplicate(const Entry& entry, uint64_t distance);
    /// Adds an entry that is cancelled while its command runs. The event's state is `pending`, because the entry's
    /// terminal event follows when the command has ended.
    void add_running(const Entry& entry);
    /// Passes the remaining events to `out`. Call it after the last `record_action`.
    void flush();

private:
    Event make_event(const Entry& entry) const;
    void add_entry(const Entry& entry, std::string_view preceding_entries);
    void add_event(const Event& event);
    void flush_if_full();

    AuditAction action_;
    std::string account_;
    Sink out_;
    std::string events_;
    EventEncoder encoder_{events_};
    std::optional<history::PrecedingEntryTracker> order_tracker_;
    std::string history_lengths_;
    /// The `preceding_entries` of the encoder's last header. Unset if that has any other field of a single entry.
    std::optional<std::string> header_preceding_entries_;
};

}  // namespace ctq
