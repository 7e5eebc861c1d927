#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ctq/job.hpp"

namespace ctq {

/// True if the duplicates of the acknowledged `job` leave the queue with it, unless it has been cancelled.
inline bool can_finish_duplicates(const Job& job) {
    return job.state.is_started && job.event_end_offset > 0;
}

/// The duplicates that leave a queue with a series of acknowledged jobs.
class FinishedDuplicates {
public:
    /// Call it in ascending order of `original.event_end_offset`. `line_prefix` is the duplicate's user and ticket.
    void add_duplicate(const Job& original, uint64_t original_entry_id, uint64_t entry_id,
                       std::string_view line_prefix);
    /// Adds the duplicates of `other`, whose originals' events were appended at `event_offset`.
    void merge_duplicates(FinishedDuplicates other, size_t event_offset);
    /// Removes the duplicates for which `is_excluded(original_entry_id, entry_id)` is true.
    template <class Predicate>
    void erase_duplicates(Predicate is_excluded) {
        std::erase_if(items_, [&](const Item& item) { return is_excluded(item.original_entry_id, item.entry_id); });
    }

    void reserve(size_t duplicate_count) { items_.reserve(duplicate_count); }
    bool empty() const { return items_.empty(); }
    /// In no particular order.
    std::vector<uint64_t> get_entry_ids() const;
    /// Returns the encoded `events` with each duplicate's event inserted after the last event of its original.
    std::string insert_events(std::string_view events) const;

private:
    struct Item {
        uint64_t original_entry_id = 0;
        uint64_t entry_id = 0;
        size_t event_end_offset = 0;
        /// The range of the duplicate's line in `lines_`.
        size_t line_offset = 0;
        size_t line_size = 0;
    };

    std::vector<Item> items_;
    std::string lines_;
};

}  // namespace ctq
