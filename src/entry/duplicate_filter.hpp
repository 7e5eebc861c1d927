#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ctq/job.hpp"
#include "util/bitmap.hpp"
#include "util/string_hash_map.hpp"

namespace ctq {

/// Classifies entries, in queue order, as delivered or duplicate.
///
/// An entry is a duplicate if its original, the last delivered entry with the same tasks and object, had not started
/// when the entry arrived, and has been neither cancelled nor superseded. `ScannedEntry::is_attached` shows that an
/// entry arrived before the start. The original is superseded once one of these is delivered after it:
///
/// - a different request for the same object, if either of the two is destructive;
/// - a request with another task list for any object, if either of the two affects others.
class DuplicateFilter {
public:
    struct Decision {
        bool is_duplicate = false;
        /// The index among the delivered entries of this entry or, for a duplicate, of its original.
        uint32_t delivery_index = 0;
        /// True if the entry is delivered and affects other objects.
        bool is_fence = false;
    };

    explicit DuplicateFilter(const FilterRules& rules)
        : effects_(rules.effects), keep_duplicates_(rules.keep_duplicates) {}

    /// Returns a decision for each entry of `block`. The result is valid until the next call.
    std::span<const Decision> classify_block(std::span<const ScannedEntry> block);

    /// Records that the entry at `delivery_index` has started, so that only attached entries are its duplicates.
    void mark_started(uint32_t delivery_index);

    /// Classifies `entry` without storing its key, so that no later entry is its duplicate.
    Decision classify_without_insert(const Entry& entry, bool is_attached = false);
    uint32_t delivered_count() const { return delivered_count_; }

private:
    struct Fingerprints {
        StringHashMap::Fingerprint dedup_key = 0;
        StringHashMap::Fingerprint object = 0;
    };

    Decision classify_entry(const ScannedEntry& scanned, Fingerprints fingerprints);
    uint32_t* find_object_state(const Entry& entry, StringHashMap::Fingerprint fingerprint, bool should_create);
    Decision deliver_entry(const Entry& entry);
    void update_object_state(const Entry& entry, StringHashMap::Fingerprint object_fingerprint,
                             uint32_t delivery_index);
    bool has_original_for_object(std::string_view object);
    TaskEffects::Effects get_cached_effects(std::string_view tasks);
    bool is_superseded(const Entry& entry, uint32_t original_index, StringHashMap::Fingerprint object_fingerprint);
    bool accepts_duplicate(uint32_t original_index, bool is_attached) const {
        return !started_.contains(original_index) || (is_attached && !cancelled_.contains(original_index));
    }

    TaskEffects effects_;
    bool keep_duplicates_;
    uint32_t delivered_count_ = 0;
    StringHashMap originals_;
    /// For each object of a destructive request: twice the delivery index of the last such request, plus 1 if another
    /// request for the object has been delivered since.
    StringHashMap object_states_;
    /// The task list of the last delivered entry, its effects, and the delivery index at which the current series of
    /// consecutive entries with that list began.
    std::string last_tasks_;
    TaskEffects::Effects last_effects_;
    uint32_t series_start_ = 0;
    /// One past the delivery index of the last fence, or 0 if there is none.
    uint32_t fence_end_ = 0;
    /// Maps a task list to its effects: bit 0 is `destructive`, and bit 1 is `affects_others`.
    StringHashMap effects_cache_;
    /// The objects in `originals_`, as of when its size was `indexed_original_count_`. `classify_without_insert` stores
    /// no state for any other object, which bounds its memory.
    StringHashMap original_objects_;
    size_t indexed_original_count_ = 0;
    /// By delivery index. `cancelled_` is a subset of `started_`.
    Bitmap started_;
    Bitmap cancelled_;
    std::vector<Fingerprints> fingerprints_;
    std::vector<Decision> decisions_;
};

}  // namespace ctq
