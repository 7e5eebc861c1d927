#include "queue/job_index.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace ctq {

JobIndex::JobIndex(const FilterRules& rules, const StringList& claimed_lines) : filter_(rules) {
    for (const std::string& line : claimed_lines) inherited_claims_[line] = no_index;
}

void JobIndex::add_entries(std::span<const ScannedEntry> block) {
    const auto decisions = filter_.classify_block(block);
    // The first pass prefetches what the second one writes, so that the cache misses of a block overlap.
    std::vector<StringHashMap::Fingerprint> fingerprints(block.size());
    for (size_t i = 0; i < block.size(); ++i) {
        if (!decisions[i].is_duplicate) {
            fingerprints[i] = StringHashMap::get_fingerprint(block[i].entry.object());
            last_item_by_object_.prefetch_slot(fingerprints[i]);
        } else if (decisions[i].delivery_index < items_.size()) {
            __builtin_prefetch(&items_[decisions[i].delivery_index].duplicate_list);
        }
    }
    for (size_t i = 0; i < block.size(); ++i) {
        if (decisions[i].is_duplicate) {
            add_duplicate(block[i], items_[decisions[i].delivery_index]);
        } else {
            add_item(block[i], fingerprints[i], decisions[i].is_fence);
        }
    }
}

Entry JobIndex::copy_to_arena(const Entry& entry) {
    const std::string_view line = entry.line();
    char* arena_text = arena_.at(arena_.allocate(line.size()));
    line.copy(arena_text, line.size());
    return entry.rebase(arena_text);
}

void JobIndex::add_item(const ScannedEntry& scanned, StringHashMap::Fingerprint object_fingerprint, bool is_fence) {
    const auto item_index = static_cast<uint32_t>(items_.size());
    items_.push_back({.entry = copy_to_arena(scanned.entry), .entry_id = scanned.id, .is_fence = is_fence});
    if (scanned.job_state != nullptr) {
        job_states_[item_index] = *scanned.job_state;
        update_item_hold(item_index, scanned.job_state->item_progress);
    }
    if (is_fence) extend_fence(item_index);

    const auto [last_item_index, is_new_object] =
        last_item_by_object_.emplace(scanned.entry.object(), object_fingerprint, item_index);
    Item& previous_item = items_[std::exchange(*last_item_index, item_index)];
    if (!is_new_object && previous_item.state != State::finished) {
        previous_item.next_for_object = item_index;
        return;
    }
    if (scanned.is_running) return set_state(item_index, State::claimed);
    const auto claimed_match =
        scanned.job_state == nullptr ? inherited_claims_.end() : inherited_claims_.find(scanned.entry.line());
    // A cancelled entry is claimed only to be removed, so it does not wait for its back-off.
    if (claimed_match == inherited_claims_.end())
        return scanned.is_cancelled ? make_ready(item_index) : schedule_item(item_index);
    claimed_match->second = item_index;
    set_state(item_index, State::claimed);
}

void JobIndex::add_duplicate(const ScannedEntry& scanned, Item& original) {
    duplicates_.push_back({scanned.id, original.duplicate_list, line_prefixes_.add_prefix(scanned.entry)});
    original.has_unattached_duplicates |= !scanned.is_attached;
    original.duplicate_list = static_cast<uint32_t>(duplicates_.size() - 1);
    ++original.duplicate_count;
    ++duplicate_count_;
}

void JobIndex::extend_fence(uint32_t item_index) {
    const bool extends_last_fence = !fences_.empty() && fences_.back().end_index == item_index &&
                                    items_[item_index - 1].entry.tasks() == items_[item_index].entry.tasks();
    if (!extends_last_fence) fences_.push_back({item_index});
    fences_.back().end_index = item_index + 1;
    ++fences_.back().unfinished_count;
}

const JobState& JobIndex::get_job_state(uint32_t item_index) const {
    static const JobState default_state;
    const auto match = job_states_.find(item_index);
    return match == job_states_.end() ? default_state : match->second;
}

void JobIndex::schedule_item(uint32_t item_index) {
    if (const auto due_time = get_job_state(item_index).retry_at) {
        backoff_heap_.emplace(*due_time, item_index);
    } else {
        make_ready(item_index);
    }
}

void JobIndex::make_ready(uint32_t item_index) {
    const Entry& entry = items_[item_index].entry;
    const bool has_default_state = !job_states_.contains(item_index);
    // Fast path: most items have the default state and the previous item's task list, and so have its batch key.
    if (has_default_state && entry.tasks() == last_task_list_ && ready_items_.add_to_last_key(item_index)) return;
    ready_items_.add_item(BatchKey::from_job(entry, get_job_state(item_index)), item_index);
    last_task_list_ = has_default_state ? entry.tasks() : "";
}

void JobIndex::update_item_hold(uint32_t item_index, std::string_view item_progress) {
    if (item_holds_.empty() && item_progress.empty()) return;
    for (const uint32_t released_index : item_holds_.replace_hold(item_index, item_progress))
        make_ready(released_index);
}

std::vector<uint32_t> JobIndex::take_ready_items(const FreeSlotCounter& count_free_slots) {
    const auto try_hold_back = [this](uint32_t item_index) {
        return item_holds_.try_hold_back(item_index, items_[item_index].entry.object());
    };
    while (true) {
        std::vector<uint32_t> item_indexes = ready_items_.take_items(count_free_slots, get_index_limit());
        if (item_indexes.empty() || item_holds_.empty()) return item_indexes;
        std::erase_if(item_indexes, try_hold_back);
        if (!item_indexes.empty()) return item_indexes;
    }
}

void JobIndex::set_state(uint32_t item_index, State state) {
    const bool is_fence = items_[item_index].is_fence;
    const auto is_active = [&](State candidate) {
        return candidate == State::claimed || (candidate == State::blocked && !is_fence);
    };
    uint64_t& active_count = is_fence ? active_fence_count_ : active_job_count_;
    if (is_active(items_[item_index].state)) --active_count;
    if (is_active(state)) ++active_count;
    items_[item_index].state = state;
}

uint32_t JobIndex::get_index_limit() const {
    if (fences_.empty()) return no_index;
    const Fence& fence = fences_.front();
    // The back-off of an earlier item may end while the fence runs. That item waits for the claimed part of the fence,
    // and then starts before the rest of it.
    if (std::min(ready_items_.get_first_index(), item_holds_.get_first_index()) < fence.first_index)
        return active_fence_count_ > 0 ? 0 : fence.first_index;
    return active_job_count_ > 0 ? 0 : fence.end_index;
}

std::vector<Job> JobIndex::claim_jobs(const FreeSlotCounter& count_free_slots, Time now) {
    for (; !backoff_heap_.empty() && backoff_heap_.top().first <= now; backoff_heap_.pop())
        make_ready(backoff_heap_.top().second);
    const std::vector<uint32_t> item_indexes = take_ready_items(count_free_slots);
    std::vector<Job> jobs;
    jobs.reserve(item_indexes.size());
    for (const uint32_t item_index : item_indexes) {
        set_state(item_index, State::claimed);
        jobs.emplace_back(items_[item_index].entry, get_job_state(item_index), item_index);
    }
    return jobs;
}

std::optional<uint64_t> JobIndex::find_claimed_job(const Entry& entry) const {
    const auto match = inherited_claims_.find(entry.line());
    if (match == inherited_claims_.end() || match->second == no_index || items_[match->second].state != State::claimed)
        return std::nullopt;
    return match->second;
}

StringList JobIndex::get_claimed_lines() const {
    StringList lines;
    for (size_t i = 0; i < items_.size(); ++i) {
        if (items_[i].state == State::claimed) lines.emplace_back(items_[i].entry.line());
    }
    return lines;
}

std::vector<uint64_t> JobIndex::get_duplicate_ids(std::span<const uint64_t> job_ids) const {
    // The duplicate lists are traversed breadth-first, so that their cache misses overlap.
    std::vector<uint32_t> duplicate_indexes;
    const auto enqueue_duplicate = [&](uint32_t duplicate_index) {
        if (duplicate_index == no_index) return;
        __builtin_prefetch(&duplicates_[duplicate_index]);
        duplicate_indexes.push_back(duplicate_index);
    };
    for (const uint64_t job_id : job_ids) enqueue_duplicate(items_[job_id].duplicate_list);
    std::vector<uint64_t> entry_ids;
    while (entry_ids.size() < duplicate_indexes.size()) {
        const Duplicate& duplicate = duplicates_[duplicate_indexes[entry_ids.size()]];
        entry_ids.push_back(duplicate.entry_id);
        line_prefixes_.prefetch_prefix(duplicate.line_prefix);
        enqueue_duplicate(duplicate.next_index);
    }
    return entry_ids;
}

std::vector<uint64_t> JobIndex::attach_duplicates(std::vector<uint64_t> job_ids) {
    std::erase_if(job_ids, [this](uint64_t job_id) { return !items_[job_id].has_unattached_duplicates; });
    for (const uint64_t job_id : job_ids) items_[job_id].has_unattached_duplicates = false;
    return get_duplicate_ids(job_ids);
}

void JobIndex::collect_duplicates(uint64_t job_id, const Job& job, FinishedDuplicates& duplicates) {
    Item& item = items_[job_id];
    sort_duplicates(item);
    for (uint32_t cursor = item.duplicate_list; cursor != no_index; cursor = duplicates_[cursor].next_index) {
        const Duplicate& duplicate = duplicates_[cursor];
        duplicates.add_duplicate(job, item.entry_id, duplicate.entry_id,
                                 line_prefixes_.get_prefix(duplicate.line_prefix));
    }
}

void JobIndex::remove_duplicates(uint64_t job_id) {
    items_[job_id].duplicate_list = no_index;
    duplicate_count_ -= std::exchange(items_[job_id].duplicate_count, 0);
}

void JobIndex::sort_duplicates(Item& item) {
    // The list is reversed only once, so that promoting all duplicates in turn takes linear time.
    if (std::exchange(item.is_oldest_first, true)) return;
    uint32_t reversed_list = no_index;
    for (uint32_t cursor = item.duplicate_list; cursor != no_index;) {
        const uint32_t next_index = duplicates_[cursor].next_index;
        duplicates_[cursor].next_index = reversed_list;
        reversed_list = cursor;
        cursor = next_index;
    }
    item.duplicate_list = reversed_list;
}

void JobIndex::promote_duplicate(Item& item) {
    sort_duplicates(item);
    const Duplicate& duplicate = duplicates_[item.duplicate_list];
    std::string line(line_prefixes_.get_prefix(duplicate.line_prefix));
    line += item.entry.get_dedup_key();
    item.entry = copy_to_arena(Entry(line));
    item.entry_id = duplicate.entry_id;
    item.duplicate_list = duplicate.next_index;
    --item.duplicate_count;
    --duplicate_count_;
}

void JobIndex::finish_job(uint64_t job_id) {
    assert(is_claimed(job_id));
    const auto item_index = static_cast<uint32_t>(job_id);
    if (!job_states_.empty()) job_states_.erase(item_index);
    update_item_hold(item_index, "");
    if (items_[item_index].duplicate_list != no_index) {
        promote_duplicate(items_[item_index]);
        set_state(item_index, State::queued);
        return make_ready(item_index);
    }
    set_state(item_index, State::finished);
    filter_.mark_started(item_index);
    ++finished_count_;
    if (items_[item_index].next_for_object != no_index) schedule_item(items_[item_index].next_for_object);
    if (!items_[item_index].is_fence) return;
    const auto ends_before_item = [&](const Fence& fence) { return fence.end_index <= item_index; };
    --std::ranges::partition_point(fences_, ends_before_item)->unfinished_count;
    while (!fences_.empty() && fences_.front().unfinished_count == 0) fences_.pop_front();
}

void JobIndex::requeue_job(uint64_t job_id, const JobState& job_state) {
    assert(is_claimed(job_id));
    const auto item_index = static_cast<uint32_t>(job_id);
    if (job_state == JobState()) {
        job_states_.erase(item_index);
    } else {
        job_states_[item_index] = job_state;
    }
    update_item_hold(item_index, job_state.item_progress);
    set_state(item_index, State::queued);
    schedule_item(item_index);
}

void JobIndex::block_job(uint64_t job_id) {
    assert(is_claimed(job_id));
    set_state(static_cast<uint32_t>(job_id), State::blocked);
}

void JobIndex::unblock_job(uint64_t job_id) {
    assert(items_[job_id].state == State::blocked);
    set_state(static_cast<uint32_t>(job_id), State::queued);
    make_ready(static_cast<uint32_t>(job_id));
}

}  // namespace ctq
