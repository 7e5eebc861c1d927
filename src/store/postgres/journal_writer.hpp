#pragma once

#include "history/failed_list.hpp"
#include "queue/finished_duplicates.hpp"
#include "store/postgres/database.hpp"

namespace ctq::postgres {

/// A worker's copy of a journal, with a buffer of records that it has applied in memory but not yet appended. These
/// concern only entries that this worker has claimed, so they stay valid whatever rows other workers append. They are
/// written with the next row. Buffered duplicates are not claimed, so they are checked again after each checkpoint.
class JournalWriter {
public:
    JournalWriter(Database& database, int64_t queue_id) : database_(database), journal_(queue_id) {}

    /// Includes the effects of the buffered records.
    const Journal& journal() const { return journal_; }
    /// Returns true if other processes have appended rows.
    bool replay_new_rows();
    void buffer_records(const std::string& records, const EncodedEvents& events = {},
                        FinishedDuplicates duplicates = {});
    bool has_buffered_records() const { return !buffered_records_.empty(); }

    /// Appends the buffered records and `claim_records` as one row. Unless it returns `appended`, the buffer is kept
    /// and `claim_records` is discarded.
    Journal::AppendStatus flush(const TaskEffects& effects, bool is_durable, std::string_view claim_records = "",
                                Int64Array claimed_key_hashes = {});

    /// `remaining_count` is the number of unfinished entries in the queue.
    bool needs_compaction(uint64_t remaining_count) const;
    /// Compacts the journal, and the failed list if necessary. Requires `!has_buffered_records()`. Returns false if
    /// another transaction holds the queue's lock.
    bool try_compact(const TaskEffects& effects);

private:
    void apply_duplicates(const FinishedDuplicates& duplicates);

    Database& database_;
    Journal journal_;
    std::string buffered_records_;
    EncodedEvents buffered_events_;
    FinishedDuplicates buffered_duplicates_;
    history::FailedListWriter failed_list_writer_;
    uint64_t seen_failed_list_updates_ = 0;
};

}  // namespace ctq::postgres
