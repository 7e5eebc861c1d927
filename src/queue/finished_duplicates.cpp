#include "queue/finished_duplicates.hpp"

#include <cassert>
#include <utility>

#include "history/event_log.hpp"

namespace ctq {

void FinishedDuplicates::add_duplicate(const Job& original, uint64_t original_entry_id, uint64_t entry_id,
                                       std::string_view line_prefix) {
    const size_t line_offset = lines_.size();
    lines_.append(line_prefix).append(original.entry().get_dedup_key());
    items_.push_back(
        {original_entry_id, entry_id, original.event_end_offset, line_offset, lines_.size() - line_offset});
}

void FinishedDuplicates::merge_duplicates(FinishedDuplicates other, size_t event_offset) {
    for (Item& item : other.items_) {
        item.event_end_offset += event_offset;
        item.line_offset += lines_.size();
    }
    items_.insert(items_.end(), other.items_.begin(), other.items_.end());
    lines_ += other.lines_;
}

std::vector<uint64_t> FinishedDuplicates::get_entry_ids() const {
    std::vector<uint64_t> entry_ids;
    entry_ids.reserve(items_.size());
    for (const Item& item : items_) entry_ids.push_back(item.entry_id);
    return entry_ids;
}

std::string FinishedDuplicates::insert_events(std::string_view events) const {
    constexpr size_t typical_overhead_bytes = 5;
    std::string merged_events;
    merged_events.reserve(events.size() + lines_.size() + typical_overhead_bytes * items_.size());
    size_t copied_size = 0;
    uint64_t distance = 0;
    for (const Item& item : items_) {
        assert(item.event_end_offset >= copied_size && item.event_end_offset <= events.size());
        if (item.event_end_offset > copied_size) {
            merged_events += events.substr(copied_size, item.event_end_offset - copied_size);
            copied_size = item.event_end_offset;
            distance = 0;
        }
        append_duplicate_event(merged_events, std::string_view(lines_).substr(item.line_offset, item.line_size),
                               ++distance);
    }
    merged_events += events.substr(copied_size);
    return merged_events;
}

}  // namespace ctq
