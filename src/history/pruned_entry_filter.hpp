#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ctq/event.hpp"
#include "ctq/history.hpp"

namespace ctq::history {

/// Bloom filters of the fields of the entries that failed or were cancelled, and whose events have been pruned.
///
/// They let `ctq wait` prove that pruning has removed no such event of its selection. Their size is fixed, so false
/// positives become frequent once a field has had several thousand different values.
class PrunedEntryFilter {
public:
    enum class Field : uint8_t { user, ticket, task, object };

    /// Loads the stored filter. A corrupt one is loaded as saturated.
    explicit PrunedEntryFilter(HistoryStorage& storage);

    /// Adds the entry of `event` if the event ends it without success.
    void add_event(const Event& event);
    /// Makes `may_contain` true for every value.
    void set_all_bits();

    bool empty() const { return bytes_.empty(); }
    bool may_contain(Field field, std::string_view value) const;
    /// Returns the argument for `HistoryStorage::prune_segments`.
    std::string encode() const;

private:
    void add_value(Field field, std::string_view value);

    /// Empty, or one Bloom filter for each `Field`.
    std::string bytes_;
};

}  // namespace ctq::history
