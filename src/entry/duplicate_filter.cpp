#include "entry/duplicate_filter.hpp"

#include "util/text.hpp"

namespace ctq {

inline TaskEffects::Effects DuplicateFilter::get_cached_effects(std::string_view tasks) {
    constexpr size_t max_cache_size = 1000;
    if (effects_cache_.size() >= max_cache_size) return effects_.get_effects(tasks);
    const auto [effect_bits, is_inserted] = effects_cache_.emplace(tasks, StringHashMap::get_fingerprint(tasks), 0);
    if (is_inserted) {
        const TaskEffects::Effects effects = effects_.get_effects(tasks);
        *effect_bits = (effects.destructive ? 1 : 0) | (effects.affects_others ? 2 : 0);
    }
    return {(*effect_bits & 1) != 0, (*effect_bits & 2) != 0};
}

inline uint32_t* DuplicateFilter::find_object_state(const Entry& entry, StringHashMap::Fingerprint fingerprint,
                                                    bool should_create) {
    if (!should_create && object_states_.empty()) return nullptr;
    if (fingerprint == 0) fingerprint = StringHashMap::get_fingerprint(entry.object());
    return should_create ? object_states_.emplace(entry.object(), fingerprint, 0).first
                         : object_states_.find(entry.object(), fingerprint);
}

inline bool DuplicateFilter::is_superseded(const Entry& entry, uint32_t original_index,
                                           StringHashMap::Fingerprint object_fingerprint) {
    // A fence was delivered at or after `original_index`, and not all entries since then have the task list of `entry`.
    // Either the fence has another task list, or it has this one, and then the original is itself a fence that another
    // list follows.
    if (original_index < fence_end_ && (original_index < series_start_ || entry.tasks() != last_tasks_)) return true;
    // The state exceeds `2 * original_index` if a destructive request was delivered after the original, or if the
    // original is destructive and any request for the object was delivered after it.
    const uint32_t* object_state = find_object_state(entry, object_fingerprint, false);
    return object_state != nullptr && *object_state > 2 * original_index;
}

inline DuplicateFilter::Decision DuplicateFilter::deliver_entry(const Entry& entry) {
    if (entry.tasks() != last_tasks_) {
        last_tasks_ = entry.tasks();
        last_effects_ = get_cached_effects(last_tasks_);
        series_start_ = delivered_count_;
    }
    if (last_effects_.affects_others) fence_end_ = delivered_count_ + 1;
    return {false, delivered_count_++, last_effects_.affects_others};
}

inline void DuplicateFilter::update_object_state(const Entry& entry, StringHashMap::Fingerprint object_fingerprint,
                                                 uint32_t delivery_index) {
    // `fence_end_` already supersedes the entries around a fence, so a fence needs no object state.
    const bool is_destructive = last_effects_.destructive && !last_effects_.affects_others;
    if (uint32_t* object_state = find_object_state(entry, object_fingerprint, is_destructive))
        *object_state = is_destructive ? 2 * delivery_index : *object_state | 1;
}

inline DuplicateFilter::Decision DuplicateFilter::classify_entry(const ScannedEntry& scanned,
                                                                 Fingerprints fingerprints) {
    const Entry& entry = scanned.entry;
    const auto [original_index, is_new_key] =
        originals_.emplace(entry.get_dedup_key(), fingerprints.dedup_key, delivered_count_);
    if (!is_new_key && accepts_duplicate(*original_index, scanned.is_attached) &&
        !is_superseded(entry, *original_index, fingerprints.object))
        return {true, *original_index};

    const Decision decision = deliver_entry(entry);
    *original_index = decision.delivery_index;
    update_object_state(entry, fingerprints.object, decision.delivery_index);
    return decision;
}

std::span<const DuplicateFilter::Decision> DuplicateFilter::classify_block(std::span<const ScannedEntry> block) {
    decisions_.resize(block.size());
    if (keep_duplicates_) {
        for (size_t i = 0; i < block.size(); ++i) decisions_[i] = deliver_entry(block[i].entry);
        return decisions_;
    }

    // A three-stage software pipeline: prefetch the slot, prefetch the key, classify. The stages are
    // `prefetch_distance` entries apart, so the memory loads overlap with classification.
    constexpr size_t prefetch_distance = 16;
    const bool has_object_states = !object_states_.empty();
    fingerprints_.resize(block.size());
    for (size_t i = 0; i < block.size() + 2 * prefetch_distance; ++i) {
        if (i < block.size()) {
            const Entry& entry = block[i].entry;
            fingerprints_[i] = {StringHashMap::get_fingerprint(entry.get_dedup_key()),
                                has_object_states ? StringHashMap::get_fingerprint(entry.object()) : 0};
            originals_.prefetch_slot(fingerprints_[i].dedup_key);
            if (has_object_states) object_states_.prefetch_slot(fingerprints_[i].object);
        }
        if (const size_t index = i - prefetch_distance; index < block.size()) {
            originals_.prefetch_key(fingerprints_[index].dedup_key);
            if (has_object_states) object_states_.prefetch_key(fingerprints_[index].object);
        }
        if (const size_t index = i - 2 * prefetch_distance; index < block.size()) {
            decisions_[index] = classify_entry(block[index], fingerprints_[index]);
            if (block[index].job_state == nullptr) continue;
            if (block[index].job_state->is_started || block[index].is_cancelled)
                mark_started(decisions_[index].delivery_index);
            if (block[index].is_cancelled) cancelled_.insert(decisions_[index].delivery_index);
        }
    }
    return decisions_;
}

DuplicateFilter::Decision DuplicateFilter::classify_without_insert(const Entry& entry, bool is_attached) {
    const uint32_t* original_index = originals_.find(entry.get_dedup_key());
    if (original_index != nullptr && accepts_duplicate(*original_index, is_attached) &&
        !is_superseded(entry, *original_index, 0))
        return {true, *original_index};
    const Decision decision = deliver_entry(entry);
    if (!last_effects_.destructive || last_effects_.affects_others || has_original_for_object(entry.object()))
        update_object_state(entry, 0, decision.delivery_index);
    return decision;
}

bool DuplicateFilter::has_original_for_object(std::string_view object) {
    if (std::exchange(indexed_original_count_, originals_.size()) != originals_.size()) {
        originals_.for_each_key([this](std::string_view dedup_key) {
            consume_token(dedup_key, '|');
            original_objects_.insert(dedup_key);
        });
    }
    return original_objects_.contains(object);
}

void DuplicateFilter::mark_started(uint32_t delivery_index) {
    started_.insert(delivery_index);
}

}  // namespace ctq
