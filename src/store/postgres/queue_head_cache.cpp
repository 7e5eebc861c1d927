#include "store/postgres/queue_head_cache.hpp"

#include <algorithm>

namespace ctq::postgres {
namespace {

constexpr int max_chunks_per_selection = 256;

}  // namespace

// Whichever worker claims an original decides on its duplicates, so the index keeps them all.
QueueHeadCache::QueueHeadCache(Connection& connection, const Journal& journal, const FilterRules& rules)
    : journal_(journal),
      scanner_(connection, journal),
      job_index_({.effects = rules.effects, .keep_duplicates = true}),
      filter_(rules) {}

bool QueueHeadCache::read_next_chunk(int64_t last_entry_id) {
    const bool is_starved = journal_.claims().empty() && !job_index_.has_ready_jobs();
    if ((job_index_.get_remaining_count() >= max_cached_entries && !is_starved) ||
        !scanner_.read_next_chunk(last_entry_id))
        return false;
    const std::vector<ScannedEntry>& entries = scanner_.entries();
    job_index_.add_entries(entries);
    const auto decisions = filter_.classify_block(entries);
    for (size_t i = 0; i < entries.size(); ++i) {
        if (entries[i].is_running && job_index_.is_claimed(decisions_.size()))
            claimed_entries_[static_cast<int64_t>(entries[i].id)] = decisions_.size();
        decisions_.push_back(decisions[i]);
        unique_count_ += decisions_.back().is_duplicate ? 0 : 1;
    }
    return true;
}

void QueueHeadCache::finish_item(uint64_t item_index) {
    unique_count_ -= decisions_[item_index].is_duplicate ? 0 : 1;
    job_index_.finish_job(item_index);
}

bool QueueHeadCache::sync_with_journal(int64_t entry_id, uint64_t item_index) {
    if (journal_.claims().contains(entry_id)) return false;
    const bool is_deleted = journal_.is_deleted(entry_id);
    const JobState* job_state = journal_.find_job_state(entry_id);
    if (is_deleted || (job_state != nullptr && job_state->is_started))
        filter_.mark_started(decisions_[item_index].delivery_index);
    if (is_deleted) {
        finish_item(item_index);
    } else {
        job_index_.requeue_job(item_index, job_state == nullptr ? JobState() : *job_state);
    }
    return true;
}

bool QueueHeadCache::validate_candidate(Job& job, const JobBlocker& try_block_job) {
    const uint64_t item_index = job.id;
    job.id = job_index_.get_entry_id(item_index);
    const auto entry_id = static_cast<int64_t>(job.id);
    const JobState* job_state = journal_.find_job_state(entry_id);
    const bool matches_journal = job_state == nullptr
                                     ? job.state == JobState()
                                     : job.state == *job_state && !journal_.claims().contains(entry_id);
    if (!matches_journal || journal_.is_deleted(entry_id)) {
        if (!sync_with_journal(entry_id, item_index)) claimed_entries_[entry_id] = item_index;
    } else if (try_block_job(job, item_index)) {
        job_index_.block_job(item_index);
    } else {
        claimed_entries_[entry_id] = item_index;
        return true;
    }
    return false;
}

std::vector<Job> QueueHeadCache::select_candidates(const FreeSlotCounter& count_free_slots, Time now,
                                                   int64_t last_entry_id, const JobBlocker& try_block_job) {
    std::vector<Job> jobs;
    BatchKey batch_key;
    size_t target_count = 0;
    // The first valid candidate fixes the batch key. Later calls only fill the rest of that batch.
    const FreeSlotCounter count_remaining_slots = [&](const BatchKey& candidate_key) -> size_t {
        if (!jobs.empty()) return candidate_key == batch_key ? target_count - jobs.size() : 0;
        target_count = count_free_slots(candidate_key);
        if (target_count > 0) batch_key = candidate_key;
        return target_count;
    };
    int chunk_count = 0;
    while (jobs.empty() || jobs.size() < target_count) {
        std::vector<Job> candidates = job_index_.claim_jobs(count_remaining_slots, now);
        for (Job& job : candidates) {
            if (validate_candidate(job, try_block_job)) jobs.push_back(std::move(job));
        }
        if (candidates.empty() && (++chunk_count > max_chunks_per_selection || !read_next_chunk(last_entry_id))) break;
    }
    has_unread_chunks_ = chunk_count > max_chunks_per_selection;
    if (!std::ranges::is_sorted(jobs, {}, &Job::id)) std::ranges::sort(jobs, {}, &Job::id);
    return jobs;
}

void QueueHeadCache::sync_with_journal(std::span<const Job> jobs) {
    for (const Job& job : jobs) {
        const auto match = claimed_entries_.find(static_cast<int64_t>(job.id));
        if (match != claimed_entries_.end() && sync_with_journal(match->first, match->second))
            claimed_entries_.erase(match);
    }
}

void QueueHeadCache::sync_all_with_journal() {
    std::erase_if(claimed_entries_, [this](const auto& claimed_entry) {
        return sync_with_journal(claimed_entry.first, claimed_entry.second);
    });
}

}  // namespace ctq::postgres
