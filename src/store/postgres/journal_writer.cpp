#include "store/postgres/journal_writer.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "store/postgres/compaction.hpp"
#include "store/postgres/history_tables.hpp"

namespace ctq::postgres {

bool JournalWriter::replay_new_rows() {
    const uint64_t previous_invalidations = journal_.change_counters().invalidations;
    const int64_t previous_checkpoint_row = journal_.checkpoint_row();
    if (!journal_.replay_new_rows(database_)) return false;
    if (journal_.checkpoint_row() != previous_checkpoint_row) {
        // A cancellation writes a checkpoint, in which a removed duplicate is no longer attached.
        buffered_duplicates_.erase_duplicates([this](uint64_t original_entry_id, uint64_t entry_id) {
            return journal_.is_cancelled(static_cast<int64_t>(original_entry_id)) ||
                   !journal_.is_attached(static_cast<int64_t>(entry_id));
        });
        apply_duplicates(buffered_duplicates_);
    }
    // A checkpoint resets the in-memory state, which discards the effects of the buffered records.
    if (journal_.change_counters().invalidations != previous_invalidations) journal_.apply_records(buffered_records_);
    return true;
}

void JournalWriter::apply_duplicates(const FinishedDuplicates& duplicates) {
    for (const uint64_t entry_id : duplicates.get_entry_ids()) journal_.mark_deleted(static_cast<int64_t>(entry_id));
}

void JournalWriter::buffer_records(const std::string& records, const EncodedEvents& events,
                                   FinishedDuplicates duplicates) {
    journal_.apply_records(records);
    apply_duplicates(duplicates);
    buffered_duplicates_.merge_duplicates(std::move(duplicates), buffered_events_.history.size());
    buffered_records_ += records;
    buffered_events_.history += events.history;
    buffered_events_.failed += events.failed;
}

Journal::AppendStatus JournalWriter::flush(const TaskEffects& effects, bool is_durable, std::string_view claim_records,
                                           Int64Array claimed_key_hashes) {
    std::string failed_records;
    if (!buffered_events_.history.empty()) {
        const auto read_failed_list = [&](uint64_t offset) {
            return read_list(database_, journal_.queue_id(), SideList::failed, offset);
        };
        failed_records = failed_list_writer_.select_records(
            buffered_events_, effects, read_failed_list,
            seen_failed_list_updates_ != journal_.change_counters().failed_list_updates);
        seen_failed_list_updates_ = journal_.change_counters().failed_list_updates;
    }
    std::string extra_records(claim_records);
    if (!failed_records.empty()) extra_records += make_failed_list_record();

    std::string records = buffered_records_;
    append_delete_record(records, buffered_duplicates_.get_entry_ids());
    const Journal::AppendResult append_result = journal_.append_row(
        database_, {records + extra_records, std::move(claimed_key_hashes),
                    buffered_duplicates_.insert_events(buffered_events_.history), failed_records, is_durable});
    if (append_result.status != Journal::AppendStatus::appended) return append_result.status;
    journal_.apply_records(extra_records);
    buffered_records_.clear();
    buffered_duplicates_ = {};
    buffered_events_.history.clear();
    buffered_events_.failed.clear();
    if (append_result.log_size >= HistoryStorage::max_log_bytes) database_.queues_to_seal.insert(journal_.queue_id());
    return append_result.status;
}

bool JournalWriter::needs_compaction(uint64_t remaining_count) const {
    // A compaction may read all remaining entries. A threshold proportional to `remaining_count` bounds its amortized
    // cost per entry, and the upper limit bounds the journal's memory between two compactions.
    return journal_.get_replay_cost() >
               std::clamp<uint64_t>(remaining_count / 20, 130'000, 400'000) + journal_.get_checkpoint_cost() ||
           failed_list_writer_.needs_compaction();
}

bool JournalWriter::try_compact(const TaskEffects& effects) {
    assert(!has_buffered_records());
    Transaction transaction(database_);
    const auto lock = QueueLock::try_acquire(database_, journal_.queue_id());
    if (!lock) return false;
    journal_.replay_new_rows(database_);
    if (failed_list_writer_.needs_compaction()) {
        rewrite_list(database_, journal_.queue_id(), SideList::failed,
                     history::FailedListWriter::make_compactor(effects));
        failed_list_writer_.discard_cache();
    } else if (journal_.get_replay_cost() == 0) {
        return true;
    }
    compact_queue(database_, *lock, journal_);
    transaction.commit();
    return true;
}

}  // namespace ctq::postgres
