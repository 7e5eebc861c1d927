#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "entry/duplicate_filter.hpp"
#include "queue/finished_duplicates.hpp"
#include "queue/item_holds.hpp"
#include "queue/line_prefix_pool.hpp"
#include "queue/ready_items.hpp"
#include "util/paged_vector.hpp"
#include "util/text.hpp"

namespace ctq {

/// An in-memory index of a queue's entries, which returns them as jobs in queue order. It frees memory only when it is
/// destroyed, so a long-lived owner must rebuild it periodically. Its invariants:
///
/// - Only the first unfinished item for an object can be claimed.
/// - A duplicate stays with its original until that finishes. It then finishes too, or replaces the original.
/// - A fence starts only when no earlier item is ready, claimed or blocked, and no later item starts before the fence
///   has finished. Adjacent fences with the same task list count as one.
/// - A job with `JobState::item_progress` holds back every later fence, and every later item whose object it has yet
///   to finish. It does so during a back-off too.
class JobIndex {
public:
    /// `claimed_lines` are the lines of jobs that were claimed from a previous index. `add_entries` marks them claimed.
    explicit JobIndex(const FilterRules& rules, const StringList& claimed_lines = {});

    /// Appends `block`, the next entries in queue order. An entry with `is_running` is added as claimed.
    void add_entries(std::span<const ScannedEntry> block);

    /// Claims the earliest jobs that are due at `now`, of the first batch key that has free slots. `Job::id` is the
    /// `job_id` that the other methods take.
    std::vector<Job> claim_jobs(const FreeSlotCounter& count_free_slots, Time now);
    /// Returns the id in this index of a job that was claimed from a previous index, if `entry` is still claimed.
    std::optional<uint64_t> find_claimed_job(const Entry& entry) const;
    StringList get_claimed_lines() const;
    bool is_claimed(uint64_t job_id) const { return items_[job_id].state == State::claimed; }
    bool has_fence() const { return !fences_.empty(); }

    /// Returns the `ScannedEntry::id` of the job's entry.
    uint64_t get_entry_id(uint64_t job_id) const { return items_[job_id].entry_id; }
    /// Returns the entry ids of the duplicates of `job_ids`, for which the caller must store `is_attached`. It omits
    /// the jobs that have had no new duplicate since the last call.
    std::vector<uint64_t> attach_duplicates(std::vector<uint64_t> job_ids);
    /// Returns the entry ids of all duplicates of `job_ids`, in no particular order. It also loads them into the cache.
    std::vector<uint64_t> get_duplicate_ids(std::span<const uint64_t> job_ids) const;
    /// Entries that are added later are not duplicates of the job.
    void mark_started(uint64_t job_id) { filter_.mark_started(static_cast<uint32_t>(job_id)); }
    /// Adds the duplicates of `job`, whose id in this index is `job_id`, to `duplicates`.
    void collect_duplicates(uint64_t job_id, const Job& job, FinishedDuplicates& duplicates);
    void remove_duplicates(uint64_t job_id);
    /// Ends a claim and removes the job. If it has duplicates, the oldest replaces it.
    void finish_job(uint64_t job_id);
    /// Ends a claim. The job becomes ready again at `job_state.retry_at`, or at once if that is unset.
    void requeue_job(uint64_t job_id, const JobState& job_state);
    /// Ends the claim on a job whose object is barred. The job is not ready until `unblock_job`.
    void block_job(uint64_t job_id);
    void unblock_job(uint64_t job_id);

    /// True if a job waits only for a free slot.
    bool has_ready_jobs() const { return ready_items_.get_first_index() < get_index_limit(); }
    std::vector<BatchKey> get_ready_keys() const { return ready_items_.get_keys(get_index_limit()); }
    /// Returns the earliest end of a retry back-off, or `infinite_future`.
    Time get_next_due_time() const { return backoff_heap_.empty() ? infinite_future : backoff_heap_.top().first; }
    /// Counts unfinished jobs, without their duplicates.
    uint64_t get_remaining_count() const { return items_.size() - finished_count_; }
    uint64_t get_duplicate_count() const { return duplicate_count_; }

private:
    static constexpr uint32_t no_index = UINT32_MAX;

    enum class State : uint8_t { queued, blocked, claimed, finished };
    struct Item {
        Entry entry;
        uint64_t entry_id = 0;
        /// The index of the next item for the same object.
        uint32_t next_for_object = no_index;
        /// The head of a linked list in `duplicates_`: the newest duplicate, or the oldest if `is_oldest_first`.
        uint32_t duplicate_list = no_index;
        uint32_t duplicate_count = 0;
        State state = State::queued;
        bool is_fence = false;
        bool is_oldest_first = false;
        bool has_unattached_duplicates = false;
    };
    struct Duplicate {
        uint64_t entry_id = 0;
        uint32_t next_index = no_index;
        /// In `line_prefixes_`.
        Arena::Ref line_prefix = 0;
    };
    /// A range of adjacent items with the same task list, which affects other objects.
    struct Fence {
        uint32_t first_index = 0;
        uint32_t end_index = 0;
        uint32_t unfinished_count = 0;
    };

    void add_item(const ScannedEntry& scanned, StringHashMap::Fingerprint object_fingerprint, bool is_fence);
    void add_duplicate(const ScannedEntry& scanned, Item& original);
    void extend_fence(uint32_t item_index);
    /// Reverses the duplicate list of `item`, unless it is already oldest first.
    void sort_duplicates(Item& item);
    /// Replaces the entry of `item` by its oldest duplicate.
    void promote_duplicate(Item& item);
    Entry copy_to_arena(const Entry& entry);
    const JobState& get_job_state(uint32_t item_index) const;
    /// Makes the item ready, or puts it in `backoff_heap_` if it has a retry time.
    void schedule_item(uint32_t item_index);
    void make_ready(uint32_t item_index);
    /// Replaces the item's hold in `item_holds_`, and makes the items ready that it held back.
    void update_item_hold(uint32_t item_index, std::string_view item_progress);
    /// Removes the next batch from `ready_items_`, and moves the items that are held back to `item_holds_`.
    std::vector<uint32_t> take_ready_items(const FreeSlotCounter& count_free_slots);
    void set_state(uint32_t item_index, State state);
    /// Returns the exclusive upper bound that fences impose on the indexes of items that may start.
    uint32_t get_index_limit() const;

    DuplicateFilter filter_;
    Arena arena_;
    /// Indexed by `DuplicateFilter::Decision::delivery_index`.
    PagedVector<Item> items_;
    PagedVector<Duplicate> duplicates_;
    LinePrefixPool line_prefixes_;
    /// Maps each object to the index of its last item.
    StringHashMap last_item_by_object_;
    /// By item index. Default states are omitted.
    std::unordered_map<uint32_t, JobState> job_states_;
    /// Maps each of the constructor's `claimed_lines` to its item index, or to `no_index` until it is added.
    std::map<std::string, uint32_t, std::less<>> inherited_claims_;

    ReadyItems ready_items_;
    ItemHolds item_holds_;
    /// The task list of the last item that was made ready; empty if that item's `JobState` was not the default.
    std::string_view last_task_list_;
    MinHeap<std::pair<Time, uint32_t>> backoff_heap_;
    /// In queue order. The first fence always has unfinished items.
    std::deque<Fence> fences_;
    /// The number of items that are claimed or blocked and are not fences.
    uint64_t active_job_count_ = 0;
    /// The number of claimed fences.
    uint64_t active_fence_count_ = 0;
    uint64_t finished_count_ = 0;
    uint64_t duplicate_count_ = 0;
};

}  // namespace ctq
