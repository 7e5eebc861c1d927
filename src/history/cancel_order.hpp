#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ctq/queue_inspector.hpp"
#include "util/string_hash_map.hpp"

// What a `cancelled` event stores about its entry's order, so that an undo needs no clock. Two entries of a queue are
// related if they have the same object, or if either is a fence.

namespace ctq::history {

/// True if `event` records that a cancel removed an entry from its queue.
inline bool is_cancelled_entry(const Event& event) {
    return event.outcome == Outcome::cancelled && event.entry_state == EntryState::dropped &&
           event.detail != EventDetail::dismissal && event.has_entry();
}

/// The related entries that were ahead of a cancelled entry, and stayed in the queue.
struct PrecedingEntries {
    static constexpr size_t max_count = 16;

    struct Item {
        uint64_t line_hash = 0;
        bool is_started = false;
    };

    /// Parses `Event::preceding_entries`. Empty text, as in an event of format 2, gives an incomplete list.
    static PrecedingEntries parse(std::string_view text);

    std::vector<Item> items;
    /// If false, an entry that is not in `items` may have been ahead too.
    bool is_complete = false;
};

/// Follows a scan of a queue, and encodes the `PrecedingEntries` of each entry that is cancelled.
class PrecedingEntryTracker {
public:
    explicit PrecedingEntryTracker(TaskEffects effects) : effects_(std::move(effects)) {}

    /// Call this in queue order for each entry that stays.
    void add_retained(const ScannedEntry& scanned);
    /// The result is valid until the next call.
    std::string_view encode_preceding_entries(const Entry& cancelled);

private:
    struct Node {
        uint64_t line_hash = 0;
        /// The 1-based index of the previous fence, or for any other entry the previous one for its object, or 0.
        uint32_t previous = 0;
        bool is_started = false;
    };

    bool is_fence(const Entry& entry);

    TaskEffects effects_;
    std::vector<Node> nodes_;
    /// The 1-based index of each object's last node that is not a fence.
    StringHashMap last_node_by_object_;
    uint32_t last_fence_node_ = 0;
    /// Caches the last result of `is_fence`.
    std::string last_tasks_;
    bool is_last_fence_ = false;
    std::string encoded_entries_;
};

/// Returns the number of events in the history of each queue other than `own_queue`, or "" if the store has more than
/// 64 queues.
std::string encode_history_lengths(QueueInspector& store, const std::string& own_queue);
/// Returns nothing if `history_lengths` cannot tell. A queue that did not exist has the length 0.
std::optional<uint64_t> find_history_length(std::string_view history_lengths, std::string_view queue);

}  // namespace ctq::history
