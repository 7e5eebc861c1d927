#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ctq/event.hpp"
#include "util/text.hpp"

namespace ctq {

/// The progress of a task that continues item by item on a container: a DSpace collection, community or site. The
/// container's entry keeps its position in the queue meanwhile, with this encoded in `JobState::item_progress`.
struct ItemProgress {
    struct Item {
        std::string handle;
        /// True for a nested container, which runs alone, because DSpace iterates over its items too.
        bool is_container = false;
        /// True if DSpace has crashed on the item, which therefore runs alone.
        bool is_suspect = false;
        /// True if the item ended in an error, and waits for the entry's next attempt.
        bool is_deferred = false;
        /// True if the item has a final outcome. It is stored only until the container has been listed.
        bool is_finished = false;
    };

    /// What is recorded for the entry if the container cannot be listed.
    struct Interruption {
        /// Unset if the entry runs again without using an attempt.
        std::optional<Outcome> outcome;
        std::string reason;
        std::string output;
    };

    /// With `interruption`, the items that DSpace has reached. Without it, all unfinished items, in DSpace's order.
    std::vector<Item> items;
    /// Set from an incomplete run on the container until the container has been listed.
    std::optional<Interruption> interruption;
    /// The maximum number of items in the next batch after a rollback, or 0 for no limit.
    uint32_t batch_limit = 0;

    /// The container's handle, and the task's outcome on the container itself.
    std::string container_handle;
    Outcome container_outcome = Outcome::skip;
    std::string container_reason;

    /// The number of items with a final outcome, and of the successes and failures among them.
    uint64_t finished_count = 0;
    uint64_t success_count = 0;
    uint64_t failed_count = 0;
    /// The first few failed items, for messages.
    StringList failed_handles;
};

std::string encode_item_progress(const ItemProgress& progress);
/// Throws `CorruptionError`.
ItemProgress parse_item_progress(std::string_view text);

}  // namespace ctq
