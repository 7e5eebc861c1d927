#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "queue/job_index.hpp"
#include "store/postgres/entry_scanner.hpp"

namespace ctq::postgres {

/// The head of a queue in a worker's memory, scheduled by the same `JobIndex` as in the file store.
///
/// The journal is authoritative, and the index only proposes candidates. A candidate that the journal has
/// deleted is removed. One that another worker has claimed is kept in `claimed_entries_` until
/// the journal ends that claim. In the jobs that this class returns, `Job::id` is the entry's id.
class QueueHeadCache {
public:
    /// No further chunk is read while this many entries are unfinished, unless no entry is claimed or ready.
    static constexpr uint64_t max_cached_entries = 250'000;

    /// Returns true if `job` is barred. It must then keep `item_index`, and pass it to `unblock_item` later.
    using JobBlocker = std::function<bool(const Job& job, uint64_t item_index)>;

    QueueHeadCache(Connection& connection, const Journal& journal, const FilterRules& rules);

    /// Returns jobs of one batch key in queue order, reading entries up to `last_entry_id` as needed. They are not
    /// selected again before `sync_with_journal`.
    std::vector<Job> select_candidates(const FreeSlotCounter& count_free_slots, Time now, int64_t last_entry_id,
                                       const JobBlocker& try_block_job);
    /// True if the last `select_candidates` stopped at its limit of chunks, so that the worker could do other work.
    bool has_unread_chunks() const { return has_unread_chunks_; }

    /// Applies the journal's current state to the given claimed entries, or to all claimed entries.
    void sync_with_journal(std::span<const Job> jobs);
    void sync_all_with_journal();
    void unblock_item(uint64_t item_index) { job_index_.unblock_job(item_index); }

    bool has_fence() const { return job_index_.has_fence(); }
    Time get_next_due_time() const { return job_index_.get_next_due_time(); }
    /// Counts unfinished entries up to `last_entry_id`, without known duplicates. Unread entries count as unique.
    uint64_t get_remaining_count(int64_t last_entry_id) const {
        return unique_count_ + static_cast<uint64_t>(std::max<int64_t>(last_entry_id - scanner_.last_read_id(), 0));
    }
    /// The same count, including duplicates.
    uint64_t get_unfinished_count(int64_t last_entry_id) const {
        return get_remaining_count(last_entry_id) - unique_count_ + job_index_.get_remaining_count();
    }

private:
    bool read_next_chunk(int64_t last_entry_id);
    /// Finishes or requeues an item that is claimed in `job_index_`, as the journal says. Returns false, and changes
    /// nothing, if the journal has a claim on `entry_id`.
    bool sync_with_journal(int64_t entry_id, uint64_t item_index);
    /// Replaces `job.id` by the entry's id. Returns true if the journal agrees that `job` can be claimed.
    bool validate_candidate(Job& job, const JobBlocker& try_block_job);
    void finish_item(uint64_t item_index);

    const Journal& journal_;
    EntryScanner scanner_;
    JobIndex job_index_;
    /// Only counts the duplicates, which are items of `job_index_` like any other entry.
    DuplicateFilter filter_;
    /// Indexed by item index.
    std::vector<DuplicateFilter::Decision> decisions_;
    /// The number of unfinished items that are not duplicates.
    uint64_t unique_count_ = 0;
    /// Maps the id of each entry that is selected, or claimed by any worker, to its item index.
    std::unordered_map<int64_t, uint64_t> claimed_entries_;
    bool has_unread_chunks_ = false;
};

}  // namespace ctq::postgres
