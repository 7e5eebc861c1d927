#include "history/outcome_search.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "util/hash.hpp"
#include "util/string_hash_map.hpp"

namespace ctq::history {

std::optional<bool> get_verdict(const Event& event) {
    if (event.entry_state == EntryState::pending || event.detail == EventDetail::dismissal) return std::nullopt;
    if (event.outcome == Outcome::duplicate) return event.original_state == EntryState::finished;
    if (event.detail == EventDetail::failed_items) return false;
    // A dropped outcome repeats a failure that another event records: that of an earlier task of the list, or that of
    // the entry for which this is an item or a handle.
    if (event.entry_state == EntryState::dropped && event.is_task_outcome() &&
        (event.outcome != Outcome::fail || !event.parent_object.empty()))
        return std::nullopt;
    return event.entry_state == EntryState::finished;
}

namespace {

struct UnsuccessfulEntry {
    std::string line;
    uint64_t sequence = 0;
    bool is_duplicate = false;
    /// If only items of the entry's container have failed: the sequence number of the event that ended its run.
    uint64_t container_sequence = 0;
};
using UnsuccessfulEntries = std::map<std::string, UnsuccessfulEntry, std::less<>>;

/// Removes the duplicates whose failed request was afterwards retried with success, under any ticket.
void remove_retried_duplicates(QueueInspector& store, const std::string& queue, UnsuccessfulEntries& entries,
                               const std::function<void()>& check_deadline) {
    Query query{.after_sequence = UINT64_MAX};
    for (const auto& [key, entry] : entries) {
        if (!entry.is_duplicate) continue;
        query.objects.emplace(Entry(entry.line).object());
        query.after_sequence = std::min(query.after_sequence, entry.sequence);
    }
    if (query.objects.empty()) return;

    // By line: the sequence number of its last retry. By request: that of the last retry that succeeded.
    std::map<std::string, uint64_t, std::less<>> retries;
    std::map<std::string, uint64_t, std::less<>> successful_retries;
    Reader reader(store, queue, query, ignore);
    for (uint64_t event_count = 1; const Event* event = reader.read_next(); ++event_count) {
        if (event_count % 4096 == 0) check_deadline();
        if (event->outcome == Outcome::retried) retries[std::string(event->entry.line())] = event->sequence;
        const auto retry = retries.find(event->entry.line());
        if (retry != retries.end() && get_verdict(*event) == true)
            successful_retries[std::string(event->entry.get_dedup_key())] = retry->second;
    }
    std::erase_if(entries, [&](const auto& item) {
        const auto retry = successful_retries.find(Entry(item.second.line).get_dedup_key());
        return item.second.is_duplicate && retry != successful_retries.end() && retry->second > item.second.sequence;
    });
}

UnsuccessfulEntry make_unsuccessful_entry(const Event& event) {
    const bool is_duplicate = event.outcome == Outcome::duplicate;
    const uint64_t run_sequence = is_duplicate ? event.original_sequence : event.sequence;
    return {std::string(event.entry.line()), event.sequence, is_duplicate,
            event.detail == EventDetail::failed_items ? run_sequence : 0};
}

/// Removes the containers all of whose failed items have succeeded since.
void remove_repaired_containers(QueueInspector& store, const std::string& queue, UnsuccessfulEntries& entries,
                                const std::function<void()>& check_deadline) {
    // Maps the request of each failed item to the sequence number of its failure.
    using ItemFailures = std::map<std::string, uint64_t>;
    // By container: the failures in its current run. By `container_sequence`: those of that run.
    std::map<std::string, ItemFailures, std::less<>> current_failures;
    std::map<uint64_t, ItemFailures> failures_by_run;
    for (const auto& [key, entry] : entries) {
        if (entry.container_sequence != 0) current_failures.try_emplace(std::string(Entry(entry.line).object()));
    }
    if (current_failures.empty()) return;

    // For the requests of failed items only.
    std::map<std::string, uint64_t, std::less<>> last_successes;
    Reader reader(store, queue, {}, ignore);
    for (uint64_t event_count = 1; const Event* event = reader.read_next(); ++event_count) {
        if (event_count % 4096 == 0) check_deadline();
        if (!event->has_entry() || event->entry_state == EntryState::pending || !event->has_run()) continue;
        const std::string_view request = event->entry.get_dedup_key();
        if (const auto success = last_successes.find(request);
            success != last_successes.end() && event->entry_state == EntryState::finished)
            success->second = event->sequence;
        const bool is_item = !event->parent_object.empty();
        const auto container = current_failures.find(is_item ? event->parent_object : event->entry.object());
        if (container == current_failures.end()) continue;
        if (!is_item) {
            failures_by_run[event->sequence] = std::exchange(container->second, {});
        } else if (event->entry_state == EntryState::failed) {
            container->second[std::string(request)] = event->sequence;
            last_successes.emplace(request, 0);
        }
    }
    if (!reader.problems().empty()) return;
    const auto is_repaired = [&](const auto& failure) { return last_successes.at(failure.first) > failure.second; };
    std::erase_if(entries, [&](const auto& item) {
        const ItemFailures& failures = failures_by_run[item.second.container_sequence];
        return !failures.empty() && std::ranges::all_of(failures, is_repaired);
    });
}

}  // namespace

OutcomeSearch::Result OutcomeSearch::search_history(QueueInspector& store, const std::string& queue) const {
    Result result{.unrecorded_count = expected_line_hashes.size()};
    std::vector<bool> is_recorded(expected_line_hashes.size());
    // Maps each request to the index, from the newest, of the segment that has its last terminal event.
    StringHashMap segment_indexes;
    uint64_t min_sequence = UINT64_MAX;
    Reader reader(store, queue, query, warn);
    for (uint32_t segment_index = 0;
         (min_sequence > start_sequence + 1 || result.unrecorded_count > 0) && reader.load_previous_segment();
         ++segment_index) {
        if (segment_index > 0) check_deadline();
        UnsuccessfulEntries unsuccessful_entries;
        while (const Event* event = reader.read_next_in_segment()) {
            min_sequence = std::min(min_sequence, event->sequence);
            if (!event->has_entry()) continue;
            result.has_selected_event = true;
            const std::optional<bool> has_succeeded = get_verdict(*event);
            if (!has_succeeded) continue;

            const std::string_view line = event->entry.line();
            const auto expected = std::ranges::equal_range(expected_line_hashes, hash_bytes(line));
            if (expected.empty() && event->sequence <= start_sequence) continue;
            if (const auto index = static_cast<size_t>(expected.begin() - expected_line_hashes.begin());
                !expected.empty() && !is_recorded[index]) {
                is_recorded[index] = true;
                --result.unrecorded_count;
            }
            const std::string_view key = is_keyed_by_line ? line : event->entry.get_dedup_key();
            if (*segment_indexes.emplace(key, StringHashMap::get_fingerprint(key), segment_index).first !=
                segment_index)
                continue;
            if (!*has_succeeded) {
                unsuccessful_entries[std::string(key)] = make_unsuccessful_entry(*event);
            } else if (const auto match = unsuccessful_entries.find(key); match != unsuccessful_entries.end()) {
                unsuccessful_entries.erase(match);
            }
        }
        remove_retried_duplicates(store, queue, unsuccessful_entries, check_deadline);
        remove_repaired_containers(store, queue, unsuccessful_entries, check_deadline);
        if (!unsuccessful_entries.empty()) return {.unsuccessful_line = unsuccessful_entries.begin()->second.line};
    }
    result.is_history_damaged = !reader.problems().empty();
    result.is_history_pruned = query.since < store.open_history(queue)->load_index().pruned_until;
    return result;
}

}  // namespace ctq::history
