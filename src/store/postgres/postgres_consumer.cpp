#include "store/postgres/postgres_consumer.hpp"

#include <algorithm>
#include <cassert>
#include <unordered_set>
#include <utility>

#include "coordination/lock_holder.hpp"
#include "queue/consumer.hpp"
#include "store/postgres/barriers.hpp"
#include "store/postgres/duplicate_chains.hpp"
#include "store/postgres/history_tables.hpp"
#include "store/postgres/journal_writer.hpp"
#include "store/postgres/queue_head_cache.hpp"
#include "store/postgres/session.hpp"

namespace ctq::postgres {
namespace {

class PostgresConsumerBackend final : public ConsumerBackend {
public:
    PostgresConsumerBackend(Database& database, std::string queue_name, LockHolder worker)
        : database_(database), queue_name_(std::move(queue_name)), worker_(std::move(worker)) {}

    Time now() const override { return database_.now(); }

    BackendStatus get_status() const override {
        BackendStatus status{.is_open = session_ != nullptr,
                             .claimed_count = claimed_count_,
                             .loaded_at = session_opened_at_,
                             .idle_timeout = poll_interval,
                             .flush_at = flush_at_,
                             .unsynced_since = unsynced_since_,
                             .maintenance_at = session_ ? session_->get_renewal_time() : infinite_future,
                             .remaining_count = get_remaining_count()};
        if (!writer_) return status;
        status.next_claim_at =
            head_cache_ ? std::min(head_cache_->get_next_due_time(), next_replay_at_) : infinite_past;
        status.wait_reason = wait_reason_;
        status.blocked_jobs = &blocked_jobs_;
        return status;
    }

    void skip_backoffs() override { should_skip_backoffs_ = true; }

    void set_filter_rules(const FilterRules& rules) override {
        if (rules != std::exchange(rules_, rules)) discard_head_cache();
    }

    StepResult<RefreshResult> refresh_queue(Time now) override {
        const int64_t previous_id = queue_row_.id;
        const int64_t previous_last_entry_id = queue_row_.last_entry_id;
        queue_row_ = database_.find_queue(queue_name_);
        RefreshResult result;
        if (queue_row_.paused_until > now) result.paused_until = queue_row_.paused_until;
        if (queue_row_.id != previous_id) {
            // A queue with a session can be deleted only after the session was reaped, in which case `renew_lease`
            // throws.
            if (session_) session_->renew_lease();
            discard_head_cache();
            max_selected_id_ = 0;
            writer_.reset();
            if (queue_row_.id != 0) writer_.emplace(database_, queue_row_.id);
        }
        if (!writer_) return result;
        if (queue_row_.id == previous_id && queue_row_.last_entry_id < previous_last_entry_id) {
            throw_error(ErrorKind::unavailable, "the last entry id of queue {} went back from {} to {}",
                        quote(queue_name_), previous_last_entry_id, queue_row_.last_entry_id);
        }

        const std::optional<IdAssignment> assignment = try_assign_entry_ids(database_, queue_row_.id);
        if (assignment) {
            queue_row_.last_entry_id = assignment->last_entry_id;
            result.next_refresh_at = assignment->next_due_at > now ? assignment->next_due_at : now + 10ms;
        }
        replay_journal();
        if (std::exchange(should_skip_backoffs_, false) && journal().has_backoffs()) {
            writer_->buffer_records(make_skip_backoffs_record());
            discard_head_cache();
        }
        if (!assignment && !result.paused_until) return make_row_lock_conflict();
        return result;
    }

    StepResult<Claim> claim_jobs(const FreeSlotCounter& count_free_slots, Time now) override {
        wait_reason_ = {};
        if (!writer_) return Claim();
        if (has_other_workers_) replay_journal();
        recheck_barriers(now);
        for (int attempt = 0; attempt < max_append_attempts; ++attempt) {
            if (!head_cache_) head_cache_.emplace(database_, journal(), rules_);
            Claim claim = select_candidates(count_free_slots);
            if (claim.jobs.empty()) return handle_empty_selection();
            max_selected_id_ = std::max(max_selected_id_, static_cast<int64_t>(claim.jobs.back().id));
            const StepResult<bool> is_claimed =
                read_duplicate_chains() ? record_claim(claim) : defer_step(reading_reason, 0ms);
            if (is_claimed && *is_claimed) return claim;
            if (head_cache_) head_cache_->sync_with_journal(claim.jobs);
            if (!is_claimed) return std::unexpected(is_claimed.error());
        }
        return defer_step("other workers claimed the same entries first", 1ms);
    }

    void save_progress(std::span<const Job> jobs) override {
        std::string records;
        append_progress_records(records, jobs, false);
        writer_->buffer_records(records);
        flush_at_ = infinite_past;
        // After a conflict, the attempt that was recorded with the claim covers this one until `flush` succeeds.
        std::ignore = flush();
    }

    /// The claim has attached the duplicates and stored the start.
    void mark_started(std::span<const Job> /*jobs*/) override {}

    void read_cancellations() override { replay_journal(); }
    bool is_cancelled(const Job& job) const override { return journal().is_cancelled(static_cast<int64_t>(job.id)); }

    void complete_jobs(std::span<const Job> acknowledged, std::span<const Job> requeued,
                       const EncodedEvents& events) override {
        std::string records;
        append_delete_record(records, acknowledged);
        append_progress_records(records, requeued, true);
        writer_->buffer_records(records, events, collect_duplicates(acknowledged));
        flush_at_ = infinite_past;
        for (const auto jobs : {acknowledged, requeued}) {
            if (head_cache_) head_cache_->sync_with_journal(jobs);
            claimed_count_ -= jobs.size();
        }
    }

    StepResult<> flush() override { return append_buffered_records(false); }
    StepResult<> sync() override { return append_buffered_records(true); }

    void run_maintenance(Time now) override {
        session_->renew_due_sessions();
        if (now >= next_compaction_at_ && writer_->needs_compaction(get_remaining_count())) flush_and_compact();
        seal_history(database_);
    }

    StepResult<> close() override {
        if (!session_) return {};
        if (writer_->has_buffered_records()) {
            if (StepResult<> result = flush(); !result) return result;
        }
        if (head_cache_ && head_cache_->get_unfinished_count(queue_row_.last_entry_id) <= max_compacted_on_close &&
            journal().claims().empty())
            flush_and_compact();
        if (!run_unless_row_is_locked([&] { session_->close(queue_row_.id); })) return make_row_lock_conflict();
        session_.reset();
        flush_at_ = infinite_future;
        unsynced_since_.reset();
        seal_history(database_);
        return {};
    }

private:
    using AppendStatus = Journal::AppendStatus;

    /// The idle timeout of a session, and the interval at which other workers' claims are polled.
    static constexpr Duration poll_interval = 250ms;
    /// The shorter interval while a fence is pending, during which nothing else can start.
    static constexpr Duration fence_poll_interval = 50ms;
    static constexpr Duration max_lock_backoff = 100ms;
    /// How often one step repeats an append that lost the race for the next journal row.
    static constexpr int max_append_attempts = 10;
    /// A queue with at most this many unfinished entries is compacted whenever a session closes.
    static constexpr uint64_t max_compacted_on_close = 4096;
    /// One statement reads all barriers, so all blocked jobs are rechecked together.
    static constexpr BlockedJobs::GroupId barrier_group = 0;

    static constexpr std::string_view queue_locked_reason = "another process holds the queue's lock";
    static constexpr std::string_view reading_reason = "its entries are being read";
    static constexpr std::string_view fence_reason = "a task that affects other objects must run alone";

    static std::unexpected<StepConflict> defer_step(std::string_view reason, Duration delay) {
        return std::unexpected(StepConflict::with_fixed_delay(reason, delay));
    }
    /// Each retry may block the worker until the lock timeout, so the back-off grows longer than for the queue's lock.
    static std::unexpected<StepConflict> make_row_lock_conflict() {
        return std::unexpected(StepConflict::with_backoff("another transaction has locked one of its rows", false, 1s));
    }
    /// Returns false if `operation` timed out waiting for a lock, and so has changed nothing in the database.
    template <class Operation>
    static bool run_unless_row_is_locked(Operation operation) {
        try {
            operation();
            return true;
        } catch (const Error& error) {
            if (error.kind() != ErrorKind::contention) throw;
            return false;
        }
    }
    /// Returns the conflict of the last `append_row` that returned `locked`.
    std::unexpected<StepConflict> make_lock_conflict() const {
        if (is_row_locked_) return make_row_lock_conflict();
        return std::unexpected(StepConflict::with_backoff(std::string(queue_locked_reason), true, max_lock_backoff));
    }

    const Journal& journal() const { return writer_->journal(); }

    uint64_t get_remaining_count() const {
        return head_cache_ ? head_cache_->get_remaining_count(queue_row_.last_entry_id) : 0;
    }

    /// Runs `step`, which returns whether it may have replayed other processes' journal rows, and applies their effects
    /// to the session and the head cache. Returns the result of `step`.
    template <class Step>
    bool apply_journal_changes(Step step) {
        const Journal::ChangeCounters old_counters = journal().change_counters();
        const bool has_replayed = step();
        // If the session that ended is this worker's, `renew_lease` throws before anything more is recorded.
        if (session_ && journal().change_counters().ended_sessions != old_counters.ended_sessions)
            session_->renew_lease();
        if (journal().change_counters().invalidations != old_counters.invalidations) discard_head_cache();
        if (head_cache_ && has_replayed) head_cache_->sync_all_with_journal();
        return has_replayed;
    }

    void replay_journal() {
        const bool has_new_rows = apply_journal_changes([this] { return writer_->replay_new_rows(); });
        has_other_workers_ = has_new_rows || journal().claims().size() > claimed_count_;
    }

    /// Does not compact if the queue is locked.
    void flush_and_compact() {
        if (writer_->has_buffered_records() && !flush()) return;
        bool is_compacted = false;
        apply_journal_changes([&] {
            const bool has_locks =
                run_unless_row_is_locked([&] { is_compacted = writer_->try_compact(rules_.effects); });
            // A compaction that is rolled back may still have replayed rows.
            return is_compacted || !has_locks;
        });
        if (!is_compacted) next_compaction_at_ = database_.now() + 4 * poll_interval;
    }

    /// Tries once to append a row with the buffered records and `claim_records`. `object_keys` are the hashes of the
    /// claimed objects.
    AppendStatus append_row(bool is_durable, std::string_view claim_records = "", const Int64Array& object_keys = {}) {
        AppendStatus status = AppendStatus::locked;
        is_row_locked_ = !run_unless_row_is_locked(
            [&] { status = writer_->flush(rules_.effects, is_durable, claim_records, object_keys); });
        if (status == AppendStatus::outdated) replay_journal();
        if (status != AppendStatus::appended) return status;
        flush_at_ = infinite_future;
        if (is_durable) {
            unsynced_since_.reset();
        } else if (!unsynced_since_) {
            unsynced_since_ = database_.now();
        }
        return status;
    }

    StepResult<> append_buffered_records(bool is_durable) {
        for (int attempt = 0; attempt < max_append_attempts; ++attempt) {
            const AppendStatus status = append_row(is_durable);
            if (status == AppendStatus::appended) return {};
            if (status == AppendStatus::locked) return make_lock_conflict();
        }
        return defer_step("other workers are appending to the journal", 0ms);
    }

    void discard_head_cache() {
        head_cache_.reset();
        duplicate_chains_.reset();
        blocked_jobs_.clear_jobs();
    }

    /// Extends `duplicate_chains_` to the end of the queue. Returns false if that needs another call.
    bool read_duplicate_chains() {
        if (rules_.keep_duplicates) return true;
        if (!duplicate_chains_ || !duplicate_chains_->is_in_window(max_selected_id_))
            duplicate_chains_.emplace(database_, journal(), rules_.effects, max_selected_id_);
        return duplicate_chains_->read_entries(queue_row_.last_entry_id);
    }

    FinishedDuplicates collect_duplicates(std::span<const Job> acknowledged) {
        if (acknowledged.empty() || !journal().has_attached_entries()) return {};
        // The chains are incomplete only if they were discarded while the jobs ran.
        while (!read_duplicate_chains()) session_->renew_due_sessions();
        return duplicate_chains_ ? duplicate_chains_->collect_duplicates(acknowledged) : FinishedDuplicates();
    }

    Claim select_candidates(const FreeSlotCounter& count_free_slots) {
        const auto try_block_job = [this](const Job& job, uint64_t item_index) {
            if (barred_keys_.empty() || !barred_keys_.contains(hash_key(job.entry().object()))) return false;
            blocked_jobs_.add_job(barrier_group, item_index);
            return true;
        };
        const Time now = database_.now();
        return {head_cache_->select_candidates(count_free_slots, now, queue_row_.last_entry_id, try_block_job), nullptr,
                now};
    }

    /// No notification announces that another worker has ended a claim or has died, so this schedules a poll for both.
    StepResult<Claim> handle_empty_selection() {
        next_replay_at_ = infinite_future;
        if (journal().claims().size() != claimed_count_) {
            const Time now = database_.now();
            has_other_workers_ = true;
            next_replay_at_ = now + (head_cache_->has_fence() ? fence_poll_interval : poll_interval);
            if (head_cache_->has_fence()) wait_reason_ = fence_reason;
            if (now >= next_session_check_at_) {
                next_session_check_at_ = now + poll_interval;
                has_disconnected_worker_ = has_disconnected_claimant(database_, journal());
            }
            if (has_disconnected_worker_) wait_reason_ = "the claims of a disconnected worker have yet to expire";
        }
        if (head_cache_->has_unread_chunks()) return defer_step(reading_reason, 0ms);
        return Claim();
    }

    StepResult<> open_session() {
        assert(!session_);
        reap_expired_sessions(database_);
        if (may_have_lost_claims(database_)) return defer_step(lost_claims_reason, poll_interval);
        try {
            worker_.acquired_at = database_.now();
            session_ = Session::open(database_, queue_name_, queue_row_.id, worker_);
        } catch (const Error& error) {
            if (!error.is_busy()) throw;
            if (error.kind() == ErrorKind::contention) return make_row_lock_conflict();
            return std::unexpected(StepConflict::from_reservation(error));
        }
        if (!session_) return defer_step(queue_locked_reason, 10ms);
        session_opened_at_ = database_.now();
        return {};
    }

    /// Appends `claim` to the journal and sets its barrier guard. Returns false if the selection was based on an
    /// outdated journal or contains a barred object; the caller can then select again at once.
    StepResult<bool> record_claim(Claim& claim) {
        const bool is_fence = rules_.effects.get_effects(claim.jobs.front().entry().tasks()).affects_others;
        if (journal().claimed_fence_count() != (is_fence ? journal().claims().size() : 0)) {
            // The conflicting claims may belong to a dead worker.
            reap_expired_sessions(database_);
            has_other_workers_ = true;
            return defer_step(fence_reason, fence_poll_interval);
        }
        if (!session_) {
            if (const StepResult<> result = open_session(); !result) return std::unexpected(result.error());
        }
        session_->renew_due_sessions();

        std::string records;
        append_claim_records(records, session_->id(), is_fence, claim.jobs, claim.claimed_at);
        if (duplicate_chains_)
            append_attached_record(records, duplicate_chains_->find_unattached_duplicates(claim.jobs));
        Int64Array object_keys;
        for (const Job& job : claim.jobs) object_keys.push_back(hash_key(job.entry().object()));
        const AppendStatus status = append_row(false, records, object_keys);
        if (status == AppendStatus::locked) return make_lock_conflict();
        if (status == AppendStatus::barred) read_barriers(object_keys);
        if (status != AppendStatus::appended) return false;

        claim.barrier_guard = make_claim_guard(database_, session_->id(), worker_, claim.jobs);
        claimed_count_ += claim.jobs.size();
        return true;
    }

    /// Called when one of `rejected_keys` is barred. Reads all barriers, so that a long series of barred entries does
    /// not cost a statement for each.
    void read_barriers(const Int64Array& rejected_keys) {
        delete_expired_barriers(database_, rejected_keys);
        const Time now = database_.now();
        barred_keys_.clear();
        const std::vector<Barrier> barriers = list_barriers(database_, queue_row_.id);
        const std::unordered_set<int64_t> rejected_key_set(rejected_keys.begin(), rejected_keys.end());
        const Barrier* blocking_barrier = nullptr;
        for (const Barrier& barrier : barriers) {
            const int64_t key = hash_key(encode_barrier_key(barrier.key));
            barred_keys_.insert(key);
            if (rejected_key_set.contains(key) &&
                (blocking_barrier == nullptr || !is_release_imminent(*blocking_barrier, now)))
                blocking_barrier = &barrier;
        }
        if (blocking_barrier == nullptr) {
            // The barrier has just been released, or is the claim of a dead worker whose session cannot be reaped yet.
            barred_keys_.insert(rejected_keys.begin(), rejected_keys.end());
            return blocked_jobs_.set_barrier(barrier_group, std::nullopt, now);
        }
        // A recheck takes time for each barrier, and must not starve the entries that are not barred.
        const auto min_delay = std::chrono::floor<Duration>(20us * std::ssize(barriers));
        blocked_jobs_.set_barrier(barrier_group, *blocking_barrier, now, min_delay);
    }

    /// Unblocks all jobs when the recheck is due. If the next claim is still barred, it reads the barriers again.
    void recheck_barriers(Time now) {
        const auto clear_barred_keys = [this](BlockedJobs::GroupId /*group_id*/) {
            barred_keys_.clear();
            return std::optional<Barrier>();
        };
        blocked_jobs_.recheck_barriers(now, clear_barred_keys,
                                       [this](uint64_t item_index) { head_cache_->unblock_item(item_index); });
    }

    Database& database_;
    std::string queue_name_;
    LockHolder worker_;
    FilterRules rules_;
    bool should_skip_backoffs_ = false;

    QueueRow queue_row_;
    /// Unset if the queue does not exist.
    std::optional<JournalWriter> writer_;
    Time flush_at_ = infinite_future;
    std::optional<Time> unsynced_since_;
    /// True if the last append timed out waiting for a lock other than the queue's.
    bool is_row_locked_ = false;
    Time next_compaction_at_ = infinite_past;
    /// Built by the first claim after it has been discarded.
    std::optional<QueueHeadCache> head_cache_;
    /// Discarded with `head_cache_`. Unset if the queue keeps duplicates.
    std::optional<DuplicateChains> duplicate_chains_;
    /// The highest entry id that this worker has selected, which `duplicate_chains_` must cover.
    int64_t max_selected_id_ = 0;

    std::unique_ptr<Session> session_;
    Time session_opened_at_;
    uint64_t claimed_count_ = 0;

    /// While this is true, the journal is replayed before each claim, and a claim is due at `next_replay_at_`.
    bool has_other_workers_ = false;
    Time next_replay_at_ = infinite_future;
    bool has_disconnected_worker_ = false;
    Time next_session_check_at_ = infinite_past;
    std::string_view wait_reason_;

    /// The key hashes of all barriers, as last read. Empty unless `blocked_jobs_` has `barrier_group`.
    std::unordered_set<int64_t> barred_keys_;
    /// Holds item indexes of `head_cache_`.
    BlockedJobs blocked_jobs_;
};

}  // namespace

std::unique_ptr<QueueConsumer> make_consumer(Database& database, const std::string& queue_name,
                                             const LockHolder& worker) {
    return make_queue_consumer(std::make_unique<PostgresConsumerBackend>(database, queue_name, worker));
}

}  // namespace ctq::postgres
