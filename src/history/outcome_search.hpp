#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "history/reader.hpp"

namespace ctq::history {

/// Returns whether the entry of `event` has succeeded, or nothing if the event does not decide that.
std::optional<bool> get_verdict(const Event& event);

/// Determines from a queue's history whether all selected entries have succeeded.
///
/// The last terminal event of each request decides, so a failure that was retried and has succeeded is a success.
struct OutcomeSearch {
    struct Result {
        /// The line of an entry that has failed or was cancelled, itself or through its original.
        std::optional<std::string> unsuccessful_line;
        /// The remaining fields are meaningful only without `unsuccessful_line`.
        bool has_selected_event = false;
        /// How many of `expected_line_hashes` have no terminal event.
        uint64_t unrecorded_count = 0;
        bool is_history_damaged = false;
        /// True if events in the query's time range have been pruned.
        bool is_history_pruned = false;
    };

    /// Searches the newest segments first, and stops at the first that has an unsuccessful entry.
    Result search_history(QueueInspector& store, const std::string& queue) const;

    /// Selects the entries.
    Query query;
    /// If true, only entries with equal lines count as one request. Otherwise all with equal tasks and object do.
    bool is_keyed_by_line = false;
    /// The sorted, unique hashes of the lines that were seen in the queue, each of which must have a terminal event.
    std::vector<uint64_t> expected_line_hashes;
    /// Events with a sequence number up to this count only for the expected lines.
    uint64_t start_sequence = 0;
    /// Called between segments. It may throw to end the search.
    std::function<void()> check_deadline;
    WarningHandler warn;
};

}  // namespace ctq::history
