#include "history/cancelled.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "util/hash.hpp"
#include "util/string_hash_map.hpp"

namespace ctq::history {
namespace {

using IndexList = std::vector<size_t>;

/// Cancelled entries in the order of their events. That is also the queue order of two related entries, unless the
/// later one has the earlier one among its `overtaken` entries.
struct CancelLog {
    std::vector<CancelledEntry> entries;
    /// By index: the sorted indexes of the entries that were cancelled earlier, although they were behind it.
    std::map<size_t, IndexList> overtaken;
    /// The indexes of each object's entries.
    std::vector<IndexList> indexes_by_object;

    bool was_ahead(size_t index, size_t other_index) const {
        const auto match = overtaken.find(std::max(index, other_index));
        const bool is_reversed =
            match != overtaken.end() && std::ranges::binary_search(match->second, std::min(index, other_index));
        return (index < other_index) != is_reversed;
    }
};

/// Builds a `CancelLog` from the events of a history.
class CancelLogBuilder {
public:
    void add_event(const Event& event) {
        if (is_cancelled_entry(event)) return add_cancel(event);
        if (event.detail == EventDetail::undo) return add_undo(event);
        const bool has_left = event.entry_state != EntryState::pending && event.detail != EventDetail::dismissal;
        if (!has_left || (followers_by_line_hash_.empty() && restored_by_line_hash_.empty())) return;
        const uint64_t line_hash = hash_bytes(event.entry.line());
        take_followers(line_hash);
        restored_by_line_hash_.erase(line_hash);
    }

    CancelLog take_log() { return std::move(log_); }

private:
    void add_cancel(const Event& event) {
        const size_t index = log_.entries.size();
        const uint64_t line_hash = hash_bytes(event.entry.line());
        const std::string_view object = event.entry.object();
        const auto [object_index, is_new_object] = object_indexes_.emplace(
            object, StringHashMap::get_fingerprint(object), static_cast<uint32_t>(log_.indexes_by_object.size()));
        if (is_new_object) log_.indexes_by_object.emplace_back();
        IndexList& object_entries = log_.indexes_by_object[*object_index];

        IndexList overtaken = take_followers(line_hash);
        for (const size_t follower : overtaken) {
            // The entry has left the queue, so it cannot account for later work with the same line.
            auto& items = log_.entries[follower].preceding.items;
            items.erase(std::ranges::find(items, line_hash, &PrecedingEntries::Item::line_hash));
        }
        if (const auto restored = restored_by_line_hash_.extract(line_hash))
            add_original_followers(restored.mapped(), object_entries, overtaken);
        if (!overtaken.empty()) log_.overtaken[index] = std::move(overtaken);
        object_entries.push_back(index);

        if (!history_lengths_ || *history_lengths_ != event.history_lengths)
            history_lengths_ = std::make_shared<const std::string>(event.history_lengths);
        log_.entries.push_back({{std::string(event.entry.line()), event.time, event.sequence, history_lengths_,
                                 PrecedingEntries::parse(event.preceding_entries), event.due_at}});
        for (const auto& item : log_.entries.back().preceding.items)
            followers_by_line_hash_[item.line_hash].push_back(index);
        if (event.preceding_entries.empty()) unordered_by_line_hash_[line_hash].push_back(index);
    }

    void add_undo(const Event& event) {
        const uint64_t line_hash = hash_bytes(event.entry.line());
        size_t index = 0;
        if (event.cancel_sequence != 0) {
            const auto match =
                std::ranges::lower_bound(log_.entries, event.cancel_sequence, {}, &PastRequest::sequence);
            if (match == log_.entries.end() || match->sequence != event.cancel_sequence) return;
            index = static_cast<size_t>(match - log_.entries.begin());
        } else {
            // An undo of format 2 names only the line, so it counts for the last cancel of an equal one.
            IndexList& candidates = unordered_by_line_hash_[line_hash];
            if (candidates.empty()) return;
            index = candidates.back();
            candidates.pop_back();
        }
        log_.entries[index].undo_sequence = event.sequence;
        restored_by_line_hash_[line_hash] = index;
    }

    /// Returns the cancelled entries that an entry with `line_hash`, which is leaving the queue, was ahead of.
    IndexList take_followers(uint64_t line_hash) {
        const auto match = followers_by_line_hash_.find(line_hash);
        if (match == followers_by_line_hash_.end()) return {};
        // An index is repeated if several entries with this line were ahead of it.
        IndexList followers;
        IndexList repeated_followers;
        for (const size_t index : match->second)
            (!followers.empty() && followers.back() == index ? repeated_followers : followers).push_back(index);
        match->second = std::move(repeated_followers);
        if (match->second.empty()) followers_by_line_hash_.erase(match);
        return followers;
    }

    /// An entry that was restored and is cancelled again stays ahead of the cancelled entries that it was ahead of.
    void add_original_followers(size_t restored_index, const IndexList& object_entries, IndexList& followers) const {
        constexpr size_t max_compared_count = 64;
        for (const size_t index : std::span(object_entries).last(std::min(object_entries.size(), max_compared_count))) {
            if (log_.entries[index].undo_sequence == 0 && log_.was_ahead(restored_index, index))
                followers.push_back(index);
        }
        std::ranges::sort(followers);
    }

    CancelLog log_;
    StringHashMap object_indexes_;
    std::shared_ptr<const std::string> history_lengths_;
    /// For each line that is still in the queue: the cancelled entries that have it among their preceding entries.
    std::unordered_map<uint64_t, IndexList> followers_by_line_hash_;
    /// The restored entries that are still in the queue.
    std::unordered_map<uint64_t, size_t> restored_by_line_hash_;
    /// The entries whose event has no `preceding_entries`.
    std::unordered_map<uint64_t, IndexList> unordered_by_line_hash_;
};

/// Derives the queue order of the entries of a `CancelLog`.
class CancelLogSorter {
public:
    CancelLogSorter(CancelLog log, const TaskEffects& effects) : log_(std::move(log)), effects_(effects) {
        std::string_view last_tasks;
        bool is_last_fence = false;
        for (size_t index = 0; index < log_.entries.size(); ++index) {
            const std::string_view tasks = Entry(log_.entries[index].line).tasks();
            if (tasks != last_tasks) is_last_fence = effects.get_effects(tasks).affects_others;
            last_tasks = tasks;
            is_fence_.push_back(is_last_fence);
            if (is_last_fence) fences_.push_back(index);
        }
    }

    std::vector<CancelledEntry> take_sorted_entries() {
        IndexList order(log_.entries.size());
        std::iota(order.begin(), order.end(), size_t{0});
        for (const IndexList& indexes : log_.indexes_by_object) {
            if (indexes.size() > 1) mark_unknown_order(indexes, indexes);
        }
        if (!fences_.empty()) {
            mark_unknown_order(fences_, order);
            mark_unknown_order(order, fences_);
        }
        if (!log_.overtaken.empty()) {
            sort_each_object(order);
            const IndexList ranks = compute_fence_ranks();
            std::ranges::stable_sort(order, {}, [&](size_t index) { return ranks[index]; });
        }
        const auto get_due_time = [&](size_t index) { return log_.entries[index].due_at; };
        if (!std::ranges::is_sorted(order, {}, get_due_time)) std::ranges::stable_sort(order, {}, get_due_time);

        if (std::ranges::is_sorted(order)) return std::move(log_.entries);
        std::vector<CancelledEntry> entries;
        entries.reserve(order.size());
        for (const size_t index : order) entries.push_back(std::move(log_.entries[index]));
        return entries;
    }

private:
    /// Returns `indexes`, which are ascending and all related to each other, in queue order.
    IndexList sort_related_entries(const IndexList& indexes) const {
        IndexList order;
        for (const size_t index : indexes) {
            const auto is_behind = [&](size_t other_index) { return log_.was_ahead(index, other_index); };
            order.insert(log_.overtaken.contains(index) ? std::ranges::find_if(order, is_behind) : order.end(), index);
        }
        return order;
    }

    /// Permutes each object's entries other than fences among the positions that they have in `order`.
    void sort_each_object(IndexList& order) const {
        for (IndexList indexes : log_.indexes_by_object) {
            std::erase_if(indexes, [this](size_t index) { return is_fence_[index]; });
            const IndexList object_order = sort_related_entries(indexes);
            for (size_t i = 0; i < indexes.size(); ++i) order[indexes[i]] = object_order[i];
        }
    }

    /// Returns a sort key for each entry: 1, 3, 5 and so on for the fences in queue order, and for any other entry the
    /// number after that of the last fence ahead of it.
    IndexList compute_fence_ranks() const {
        IndexList ranks(log_.entries.size());
        const IndexList fence_order = sort_related_entries(fences_);
        for (size_t i = 0; i < fence_order.size(); ++i) ranks[fence_order[i]] = 2 * i + 1;

        std::set<size_t> earlier_fence_ranks;
        for (size_t index = 0; index < ranks.size(); ++index) {
            if (is_fence_[index]) {
                earlier_fence_ranks.insert(ranks[index]);
                for (const size_t follower : get_overtaken(index)) {
                    if (!is_fence_[follower]) ranks[follower] = std::max(ranks[follower], ranks[index] + 1);
                }
                continue;
            }
            size_t next_fence_rank = SIZE_MAX;
            for (const size_t follower : get_overtaken(index)) {
                if (is_fence_[follower]) next_fence_rank = std::min(next_fence_rank, ranks[follower]);
            }
            const auto next_fence = earlier_fence_ranks.lower_bound(next_fence_rank);
            if (next_fence != earlier_fence_ranks.begin()) ranks[index] = *std::prev(next_fence) + 1;
        }
        return ranks;
    }

    std::span<const size_t> get_overtaken(size_t index) const {
        const auto match = log_.overtaken.find(index);
        return match == log_.overtaken.end() ? std::span<const size_t>() : match->second;
    }

    /// The unrestored entries that one cancel removed and that have the same task list. All events of a cancel have
    /// the same time.
    using Batches = std::map<std::pair<Time, std::string_view>, IndexList>;

    Batches group_into_batches(const IndexList& indexes, bool is_incomplete_only) const {
        Batches batches;
        for (const size_t index : indexes) {
            const CancelledEntry& entry = log_.entries[index];
            if (entry.undo_sequence == 0 && !entry.due_at && !(is_incomplete_only && entry.preceding.is_complete))
                batches[{entry.time, Entry(entry.line).tasks()}].push_back(index);
        }
        return batches;
    }

    /// Marks each of `earlier_indexes` that has an incomplete list of preceding entries, if a later cancel removed one
    /// of `later_indexes` with other tasks. That one is marked too if it is destructive.
    void mark_unknown_order(const IndexList& earlier_indexes, const IndexList& later_indexes) {
        const Batches earlier_batches = group_into_batches(earlier_indexes, true);
        if (earlier_batches.empty()) return;
        std::set<const IndexList*> marked_batches;
        const Batches later_batches = group_into_batches(later_indexes, false);
        for (const auto& [later_key, later_batch] : later_batches) {
            for (const auto& [earlier_key, earlier_batch] : earlier_batches) {
                if (earlier_key.first == later_key.first || earlier_key.second == later_key.second ||
                    earlier_batch.front() > later_batch.front())
                    continue;
                marked_batches.insert(&earlier_batch);
                if (effects_.get_effects(later_key.second).destructive) marked_batches.insert(&later_batch);
            }
        }
        for (const IndexList* batch : marked_batches) {
            for (const size_t index : *batch) log_.entries[index].is_order_unknown = true;
        }
    }

    CancelLog log_;
    const TaskEffects& effects_;
    /// By index.
    std::vector<bool> is_fence_;
    IndexList fences_;
};

}  // namespace

std::vector<CancelledEntry> load_cancelled_entries(QueueInspector& store, const std::string& queue, Query query,
                                                   const TaskEffects& effects, const WarningHandler& warn) {
    if (query.since != epoch) {
        // The later events are selected by sequence number, because the clock may have been set back before an undo.
        query.matches_filter = is_cancelled_entry;
        Reader reader(store, queue, query, warn);
        const Event* first_cancel = reader.read_next();
        if (first_cancel == nullptr) return {};
        query = {.objects = query.objects, .after_sequence = first_cancel->sequence - 1};
    }
    CancelLogBuilder builder;
    Reader reader(store, queue, query, warn);
    while (const Event* event = reader.read_next()) builder.add_event(*event);
    return CancelLogSorter(builder.take_log(), effects).take_sorted_entries();
}

}  // namespace ctq::history
