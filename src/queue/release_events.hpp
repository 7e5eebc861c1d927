#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "history/audit_event_writer.hpp"
#include "util/paged_vector.hpp"

// A ticket stores the `delivery_number` of each entry that it delivered, so that its release can tell originals from
// duplicates without filtering them again. The encoding is 4 little-endian bytes for each entry, and then their 64-bit
// hash. It is empty if there is no duplicate.

namespace ctq {

class DeliveryNumberEncoder {
public:
    /// Call it in delivery order. The encoding is ordered by `partition`, and then by the order of the calls.
    void add_number(uint32_t partition, uint32_t delivery_number);
    std::string encode_numbers() const;

private:
    std::map<uint32_t, PagedVector<uint32_t>> numbers_by_partition_;
    PagedVector<uint32_t>* last_numbers_ = nullptr;
    uint32_t last_partition_ = 0;
    uint32_t max_number_ = 0;
    bool has_duplicates_ = false;
};

/// Encodes a `released` event for each original that a ticket delivered, and a `duplicate` event for each other entry.
class ReleaseEventWriter {
public:
    /// `encoded_numbers` must outlive this object. If it is corrupt, `warn` is called and every entry is `released`.
    ReleaseEventWriter(const Ticket& ticket, Time time, std::string_view encoded_numbers, Sink out,
                       const WarningHandler& warn);

    /// False for the ticket of a forward, whose entries are moved and not finished.
    static bool has_events(const Ticket& ticket) { return ticket.holder.kind != HolderKind::forward; }

    /// `index` is the entry's position in `encoded_numbers`.
    void add_entry(const Entry& entry, size_t index);
    /// Passes the remaining events to `out`. Call it after the last `add_entry`.
    void flush() { event_writer_.flush(); }

private:
    AuditEventWriter event_writer_;
    std::string_view numbers_;
    uint32_t event_count_ = 0;
    /// By delivery number: the value of `event_count_` at the original's event, or 0 before it.
    std::vector<uint32_t> original_positions_;
};

}  // namespace ctq
