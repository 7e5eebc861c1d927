#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "ctq/consumer.hpp"
#include "store/postgres/connection.hpp"
#include "store/postgres/entry_id_set.hpp"
#include "util/record.hpp"

// A queue's journal, in `ctq.journal`, records what workers have done with its entries. Each process replays it into
// memory, and can append a row only if it has replayed all earlier rows. With this optimistic concurrency control, all
// processes agree on the claims, and a claim holds no lock beyond its one statement.

namespace ctq::postgres {

/// Returns the hash under which an object, a barrier key or a shared-state key is stored.
int64_t hash_key(std::string_view object);

// Encoders of journal records. `jobs` must be in ascending id order.

/// Appends a claim of `jobs` by `session_id`, and the state of an attempt that begins at `started_at`.
void append_claim_records(std::string& output, int64_t session_id, bool is_fence, std::span<const Job> jobs,
                          Time started_at);
/// Appends the current state of `jobs`. If `is_requeued` is true, the records also release their claims.
void append_progress_records(std::string& output, std::span<const Job> jobs, bool is_requeued);
void append_delete_record(std::string& output, std::span<const Job> jobs);
/// These two accept `ids` in any order.
void append_delete_record(std::string& output, std::vector<uint64_t> ids);
void append_attached_record(std::string& output, std::vector<uint64_t> ids);
/// The record releases all claims of `session_id`.
std::string make_session_end_record(int64_t session_id);
/// The record clears `retry_at` of every entry.
std::string make_skip_backoffs_record();
/// The record tells other workers that their cached copy of the failed list is stale.
std::string make_failed_list_record();

/// The in-memory state that results from replaying the rows of one queue's journal.
class Journal {
public:
    struct ClaimInfo {
        int64_t session_id = 0;
        std::string object;
        bool is_fence = false;
    };
    /// Monotonic counters. A client compares them with earlier values to detect that its cached state is stale.
    struct ChangeCounters {
        /// Incremented when a checkpoint or a `now` record invalidates cached scheduling state.
        uint64_t invalidations = 0;
        uint64_t ended_sessions = 0;
        uint64_t failed_list_updates = 0;
    };

    explicit Journal(int64_t queue_id) : queue_id_(queue_id) {}

    /// Reads and applies the rows after the last one replayed, starting at the latest checkpoint if that is newer.
    /// Returns true if there were any.
    bool replay_new_rows(Connection& connection);
    void prefetch_new_rows(Connection& connection) const;
    /// Applies `records` to the in-memory state only. `append_row` does not do this for the records that it writes.
    void apply_records(std::string_view records);
    // These four also change only the in-memory state.
    void set_job_state(int64_t entry_id, const JobState& job_state);
    void mark_attached(int64_t entry_id) { attached_ids_.insert(entry_id); }
    void mark_cancelled(int64_t entry_id) { cancelled_ids_.insert(entry_id); }
    void mark_deleted(int64_t entry_id);

    /// The values are the `result` codes of the SQL function `ctq.append`.
    enum class AppendStatus {
        appended,
        locked,    ///< another transaction holds the queue's lock
        outdated,  ///< the journal has rows that this object has not replayed
        barred,    ///< one of `new_key_hashes` has a barrier, or is claimed in another queue
    };
    struct AppendResult {
        AppendStatus status = AppendStatus::appended;
        /// The size in bytes of the current history log, or 0 if the row had no `history_events`.
        uint64_t log_size = 0;
    };
    struct NewRow {
        std::string_view records;
        /// The hashes of the objects that `records` claims, and that are not in `claims()` yet.
        Int64Array new_key_hashes;
        std::string_view history_events;
        std::string_view failed_records;
        /// If false, the commit does not wait for the write-ahead log to be synced.
        bool is_durable = true;
    };
    /// Appends `row` with its history events and failed-list records, atomically.
    AppendResult append_row(Connection& connection, const NewRow& row);
    /// Replaces all rows with a checkpoint that omits deleted entries, so the caller must already have
    /// written them to the chunks as tombstones. No chunk may have `first_entry_id <= low_watermark`. The
    /// transaction must hold the queue's lock, or the table locks of a migration.
    void write_checkpoint(Connection& connection, int64_t low_watermark);

    int64_t queue_id() const { return queue_id_; }
    int64_t low_watermark() const { return low_watermark_; }
    int64_t checkpoint_row() const { return checkpoint_row_; }
    /// True if the entry has been deleted since the last checkpoint.
    bool is_deleted(int64_t entry_id) const { return deleted_ids_.contains(entry_id); }
    /// These two are the flags of `ScannedEntry`.
    bool is_attached(int64_t entry_id) const { return attached_ids_.contains(entry_id); }
    bool is_cancelled(int64_t entry_id) const { return cancelled_ids_.contains(entry_id); }
    bool has_attached_entries() const { return attached_ids_.size() > 0; }
    /// Returns null if `entry_id` has the default state.
    const JobState* find_job_state(int64_t entry_id) const;
    const std::unordered_map<int64_t, ClaimInfo>& claims() const { return claims_; }
    size_t claimed_fence_count() const { return claimed_fence_count_; }
    bool has_backoffs() const;
    int64_t max_deleted_id() const { return max_deleted_id_; }
    uint64_t deleted_count() const { return deleted_ids_.size(); }
    /// Estimates the cost of replaying the rows after the checkpoint. A row costs 16, as do 64 deleted entries.
    uint64_t get_replay_cost() const {
        return deleted_count() / 4 + 16 * static_cast<uint64_t>(last_row_ - checkpoint_row_);
    }
    /// Estimates the cost of writing and replaying a checkpoint, in the unit of `get_replay_cost`.
    uint64_t get_checkpoint_cost() const { return 4 * job_states_.size() + attached_ids_.size() / 4; }
    const ChangeCounters& change_counters() const { return change_counters_; }

private:
    void reset_to_checkpoint(int64_t checkpoint_row);
    void apply_record(RecordReader record);
    void apply_to_entries(std::string_view kind, RecordReader& record);
    void release_claim(int64_t entry_id);
    Int64Array get_claimed_key_hashes() const;

    int64_t queue_id_;
    int64_t checkpoint_row_ = 0;
    int64_t last_row_ = 0;
    int64_t low_watermark_ = 0;
    EntryIdSet deleted_ids_;
    EntryIdSet attached_ids_;
    EntryIdSet cancelled_ids_;
    std::unordered_map<int64_t, JobState> job_states_;
    std::unordered_map<int64_t, ClaimInfo> claims_;
    size_t claimed_fence_count_ = 0;
    int64_t max_deleted_id_ = 0;
    ChangeCounters change_counters_;
};

}  // namespace ctq::postgres
