#include "store/files/file_consumer.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "coordination/lock_holder.hpp"
#include "os/system.hpp"
#include "queue/consumer.hpp"
#include "queue/outcome_buffer.hpp"
#include "store/files/delayed_entries.hpp"
#include "store/files/generational_job_index.hpp"
#include "store/files/history_writer.hpp"
#include "store/files/idle_queue_cache.hpp"
#include "store/files/journal.hpp"
#include "store/files/queue_reader_lock.hpp"
#include "store/files/replaced_files.hpp"
#include "store/files/scan.hpp"
#include "store/files/side_files.hpp"

namespace ctq::files {
namespace {

/// An upper bound on the size of a journal record about one job. This much disk space is reserved for each claimed job.
constexpr uint64_t max_record_bytes = 128;
constexpr Duration max_mutex_backoff = 250ms;

/// Runs `step`, which takes a mutex of `queue` without blocking. Returns a conflict that names the mutex's owner if
/// another process holds it.
template <class Step>
StepResult<> try_locked_step(const QueueDirectory& queue, Step step) {
    try {
        step();
        return {};
    } catch (const MutexBusyError&) {
        const MutexOwner owner =
            (queue.has_state() ? queue.state().get_mutex_owner() : std::nullopt).value_or(MutexOwner());
        const bool is_owner_running = owner.pid != 0 && !owner.is_stopped;
        return std::unexpected(
            StepConflict::with_backoff(describe_mutex_owner(owner, os::now()), is_owner_running, max_mutex_backoff));
    }
}

/// Returns the conflict for a busy update mutex, and sets `conflict_since` if this is the first of a series.
StepConflict make_update_conflict(std::optional<Time>& conflict_since, Time now) {
    if (!conflict_since) conflict_since = now;
    auto conflict = StepConflict::with_fixed_delay("another process is cancelling entries", 20ms);
    conflict.blocker.is_transient = now < *conflict_since + 1min;
    return conflict;
}

class FileConsumerBackend final : public ConsumerBackend {
public:
    explicit FileConsumerBackend(ConsumerOptions options) : options_(std::move(options)) {}

    FileConsumerBackend(const FileConsumerBackend&) = delete;
    FileConsumerBackend& operator=(const FileConsumerBackend&) = delete;
    ~FileConsumerBackend() override {
        try {
            // After a conflict the entries stay in the queue, and run again.
            if (job_index_) std::ignore = flush_outcomes();
        } catch (const std::exception& error) {
            options_.store_options.warn(error.what());
        }
    }

    Time now() const override { return os::now(); }

    BackendStatus get_status() const override {
        BackendStatus status{.has_open_files = reader_lock_ != nullptr,
                             .needs_refresh = needs_refresh_,
                             .claimed_count = claimed_count_,
                             .remaining_count = idle_cache_.remaining_count};
        if (!job_index_) return status;
        status.is_open = true;
        status.has_waiting_jobs = job_index_->has_ready_jobs() || !blocked_jobs_.empty();
        status.loaded_at = loaded_at_;
        status.idle_timeout = idle_timeout_;
        status.flush_at = outcome_buffer_.empty() ? infinite_future : infinite_past;
        status.unsynced_since = unsynced_since_;
        status.remaining_count = job_index_->get_remaining_count();
        if (needs_reload_) return status;
        status.next_claim_at = is_claim_due_ ? infinite_past : job_index_->get_next_due_time();
        status.blocked_jobs = &blocked_jobs_;
        return status;
    }

    void skip_backoffs() override { should_skip_backoffs_ = true; }

    void set_filter_rules(const FilterRules& rules) override {
        if (rules == std::exchange(rules_, rules)) return;
        needs_reload_ = needs_refresh_ = true;
        idle_cache_.fingerprints.reset();
    }

    StepResult<RefreshResult> refresh_queue(Time now) override {
        needs_refresh_ = false;
        if (history_writer_) history_writer_->mark_failed_list_changed();
        if (reader_lock_ && !reader_lock_->queue().state().is_current()) {
            // The directory was deleted, moved, replaced or restored. Claimed jobs are looked up in its replacement.
            idle_cache_.fingerprints.reset();
            drop_reader_lock();
        }
        if (reader_lock_) return refresh_open_queue(now);
        try {
            return refresh_closed_queue(now);
        } catch (const Error& error) {
            if (!error.is_busy()) throw;
            return std::unexpected(StepConflict::from_reservation(error));
        }
    }

    void prepare_claim(const FreeSlotCounter& count_free_slots) override {
        is_claim_due_ = false;
        if (job_index_) flush_unless_blocked();
        // A queue that was closed with ready jobs is opened again only when one of them has a free slot.
        if (reader_lock_ || std::ranges::none_of(idle_cache_.ready_keys, count_free_slots)) return;
        idle_cache_.ready_keys.clear();
        idle_cache_.fingerprints.reset();
        needs_refresh_ = true;
    }

    StepResult<Claim> claim_jobs(const FreeSlotCounter& count_free_slots, Time now) override {
        if (!reader_lock_ || needs_reload_) return Claim();
        options_.worker.acquired_at = now;
        blocked_jobs_.recheck_barriers(
            now,
            [this](BarrierLog::Token token) {
                return options_.barrier_log.recheck_barrier(token, blocked_jobs_.find_barrier(token)->key);
            },
            [this](uint64_t job_id) { job_index_->unblock_job(job_id); });
        for (;;) {
            Claim claim{job_index_->claim_jobs(count_free_slots, now), nullptr, now};
            if (claim.jobs.empty()) {
                update_conflict_since_.reset();
                return claim;
            }
            acquire_barriers(claim);
            job_index_.assign_job_ids(claim.jobs);
            if (!claim.jobs.empty()) return record_claim(std::move(claim));
        }
    }

    void save_progress(std::span<const Job> jobs) override {
        if (!reader_lock_) return;
        // The outcome of a task is written before the start of the next task in its list.
        flush_unless_blocked();
        reader_lock_->reserve_journal_space(max_record_bytes * (jobs.size() + claimed_count_));
        append_records(job_index_.encode_progress_records(jobs));
    }

    void mark_started(std::span<const Job> jobs) override {
        job_index_.mark_started(jobs);
        // The claim has attached all duplicates but those that were loaded after it.
        append_duplicate_records(job_index_.attach_duplicates(jobs));
    }

    void read_cancellations() override {
        if (job_index_) reader_lock_->read_external_updates();
    }

    bool is_cancelled(const Job& job) const override {
        const auto entry_id = job_index_.find_entry_id(job);
        return entry_id && reader_lock_->is_cancelled(*entry_id);
    }

    void complete_jobs(std::span<const Job> acknowledged, std::span<const Job> requeued,
                       const EncodedEvents& events) override {
        claimed_count_ -= requeued.size();
        const std::string progress_records = job_index_.encode_progress_records(requeued);
        job_index_.requeue_jobs(requeued);
        // Single jobs that finish in one iteration of the event loop share one write, which precedes the next claim.
        // A batch is written directly, to avoid copying it.
        const bool can_defer = acknowledged.size() == 1 && events.failed.empty();
        if (can_defer || !outcome_buffer_.empty() || !write_outcomes(acknowledged, events)) {
            outcome_buffer_.add_outcomes(acknowledged, events);
            if (!can_defer) flush_unless_blocked();
        }
        append_records(progress_records);
    }

    StepResult<> flush() override {
        StepResult<> result = flush_outcomes();
        // The next entries for the flushed jobs' objects may have become ready.
        if (result && job_index_->has_ready_jobs()) is_claim_due_ = true;
        return result;
    }

    StepResult<> sync() override {
        unsynced_since_.reset();
        history_writer_.value().sync();
        reader_lock_->sync_journal();
        return {};
    }

    StepResult<> close() override {
        if (!job_index_) {
            drop_reader_lock();
            return {};
        }
        if (StepResult<> result = flush_outcomes(); !result) return result;
        history_writer_.value().sync();
        const auto release_ticket = [&] {
            idle_cache_.fingerprints = reader_lock_->release_ticket(JournalState::remove_pending);
        };
        if (StepResult<> result = try_locked_step(reader_lock_->queue(), release_ticket); !result) return result;

        if (needs_reload_) idle_cache_.fingerprints.reset();
        idle_cache_.journal_version = IdleQueueCache::get_journal_version(reader_lock_->queue());
        idle_cache_.ready_keys = job_index_->get_ready_keys();
        idle_cache_.next_due_at = blocked_jobs_.empty() ? job_index_->get_next_due_time() : infinite_past;
        idle_cache_.remaining_count = job_index_->get_remaining_count();
        drop_reader_lock();
        needs_refresh_ = true;
        return {};
    }

private:
    /// The state of a queue apart from its queue files.
    struct SideState {
        RefreshResult refresh_result;
        /// True if there are due delayed entries, or unlocked appends to a replaced file, to move into the queue files.
        bool has_arrivals = false;
    };

    static SideState read_side_state(const QueueDirectory& queue, Time now) {
        if (const auto paused_until = read_pause_deadline(queue); paused_until > now)
            return {{.paused_until = paused_until}};
        const Time next_due_at = read_next_due_time(queue);
        return {{.next_refresh_at = next_due_at > now ? next_due_at : now + 100ms},
                next_due_at <= now || has_unlocked_appends(queue)};
    }

    /// Loads what has changed since the queue was opened.
    StepResult<RefreshResult> refresh_open_queue(Time now) {
        const QueueDirectory& queue = reader_lock_->queue();
        const SideState side_state = read_side_state(queue, now);
        if (side_state.refresh_result.paused_until) return side_state.refresh_result;
        needs_reload_ |= reader_lock_->has_external_update();
        if (!needs_reload_ && !side_state.has_arrivals &&
            make_fingerprints(queue.list_files()) == reader_lock_->snapshot().get_fingerprints())
            return side_state.refresh_result;
        return try_locked_step(queue, [&] { load_changes(); }).transform([&] { return side_state.refresh_result; });
    }

    /// Opens and loads the queue, unless it is missing, paused, empty or described by `idle_cache_`.
    StepResult<RefreshResult> refresh_closed_queue(Time now) {
        const auto root = os::Directory::open(options_.directory);
        const auto queue =
            root ? QueueDirectory::open(*root, options_.queue_name, options_.store_options) : std::nullopt;
        if (!queue) return RefreshResult();
        auto [refresh_result, has_arrivals] = read_side_state(*queue, now);
        if (refresh_result.paused_until) return refresh_result;
        const FileFingerprints fingerprints = make_fingerprints(queue->list_files());
        if (!has_arrivals && idle_cache_.is_valid(*queue, fingerprints, now))
            return RefreshResult{.next_refresh_at = std::min(refresh_result.next_refresh_at, idle_cache_.next_due_at)};
        idle_cache_.ready_keys.clear();
        idle_cache_.remaining_count = 0;
        if (fingerprints.empty() && !has_arrivals) return refresh_result;

        Ticket ticket{generate_ticket_number(), options_.worker};
        ticket.holder.acquired_at = now;
        QueueDirectory writable_queue =
            QueueDirectory::open_or_create(*root, options_.queue_name, options_.store_options);
        writable_queue.disable_blocking();
        const auto acquire_reader_lock = [&] {
            reader_lock_ = std::make_unique<QueueReaderLock>(std::move(writable_queue), ticket);
        };
        if (const StepResult<> result = try_locked_step(*queue, acquire_reader_lock); !result)
            return std::unexpected(result.error());
        history_writer_.emplace(reader_lock_->queue());
        job_index_.set_skipping_backoffs(should_skip_backoffs_);
        load_all_entries(now);
        should_skip_backoffs_ = false;
        job_index_.set_skipping_backoffs(false);
        return refresh_result;
    }

    /// Adds appended lines to the job index or, if that is not possible, compacts the queue and builds a new index.
    void load_changes() {
        if (!needs_reload_ && !job_index_.needs_compaction() && reader_lock_->try_extend_snapshot())
            return load_new_entries();
        const Time start_time = os::now();
        // Compaction removes the lines of finished jobs, so their events must be durable first.
        history_writer_.value().sync();
        reader_lock_->compact_and_reload([&] { discard_job_index(); });
        load_all_entries(start_time);
    }

    /// `start_time` is when the work on this load began.
    void load_all_entries(Time start_time) {
        job_index_.begin_generation(rules_);
        needs_reload_ = false;
        load_new_entries();
        // Reopening costs time in proportion to the queue's length. This bounds it to a tenth of the elapsed time.
        idle_timeout_ = 20ms + 10 * (os::now() - start_time);
    }

    void load_new_entries() {
        const auto add_block = [&](std::span<ScannedEntry> block) {
            job_index_.add_entries(block);
            return true;
        };
        try {
            scan_and_report(reader_lock_->queue(), reader_lock_->snapshot(), add_block, options_.store_options.warn);
            std::string prefix_records;
            for (const auto& [file_number, file] : reader_lock_->snapshot().files)
                append_prefix_record(prefix_records, file_number, file.line_states.prefix);
            append_records(prefix_records);
        } catch (...) {
            // The journal's prefix records do not cover the new lines, so no later record may refer to them.
            discard_job_index();
            throw;
        }
        loaded_at_ = os::now();
    }

    void discard_job_index() {
        job_index_.end_generation(claimed_count_ > 0);
        needs_reload_ = true;
        update_conflict_since_.reset();
        blocked_jobs_.clear();
    }

    void drop_reader_lock() {
        discard_job_index();
        history_writer_.reset();
        reader_lock_.reset();
        unsynced_since_.reset();
    }

    /// Acquires the barrier on the objects of `claim`, and moves the jobs whose objects are barred to `blocked_jobs_`.
    void acquire_barriers(Claim& claim) {
        const auto find_known_barrier = [this](BarrierLog::Token token) { return blocked_jobs_.find_barrier(token); };
        auto [barrier_guard, conflicts] =
            options_.barrier_log.acquire_barriers(get_objects(claim.jobs), options_.worker, find_known_barrier);
        claim.barrier_guard = std::move(barrier_guard);
        if (conflicts.empty()) return;

        std::vector<Job> unblocked_jobs;
        auto conflict = conflicts.begin();
        for (size_t i = 0; i < claim.jobs.size(); ++i) {
            if (conflict == conflicts.end() || conflict->key_index != i) {
                unblocked_jobs.push_back(std::move(claim.jobs[i]));
                continue;
            }
            if (find_known_barrier(conflict->token) == nullptr)
                blocked_jobs_.set_barrier(conflict->token, conflict->barrier, claim.claimed_at);
            blocked_jobs_.add_job(conflict->token, claim.jobs[i].id);
            job_index_->block_job(claim.jobs[i].id);
            ++conflict;
        }
        claim.jobs = std::move(unblocked_jobs);
    }

    /// Journals the attempt of `claim`. Another process may be cancelling these jobs, or have cancelled them since they
    /// were loaded: then they are requeued, and the result is a conflict or an empty claim respectively.
    StepResult<Claim> record_claim(Claim claim) {
        // An attachment is valid whether or not the claim succeeds, and must not be lost if the attempt is stored.
        append_duplicate_records(job_index_.attach_duplicates(claim.jobs));
        history_writer_.value().reserve_outcome_space(claim.jobs, claimed_count_);
        const std::string records = job_index_.encode_progress_records(claim.jobs, claim.claimed_at);
        reader_lock_->reserve_journal_space(records.size() + max_record_bytes * (claim.jobs.size() + claimed_count_));
        try {
            needs_reload_ = !reader_lock_->try_append_claim(records);
        } catch (const MutexBusyError&) {
            job_index_.requeue_jobs(claim.jobs);
            return std::unexpected(make_update_conflict(update_conflict_since_, claim.claimed_at));
        }
        update_conflict_since_.reset();
        if (needs_reload_) {
            job_index_.requeue_jobs(claim.jobs);
            needs_refresh_ = true;
            return Claim();
        }
        claimed_count_ += claim.jobs.size();
        if (!unsynced_since_) unsynced_since_ = claim.claimed_at;
        return claim;
    }

    /// Writes `events` with those of the duplicates of `jobs`, and then the tombstones. A crash in between repeats the
    /// jobs and loses no outcome.
    StepResult<> write_outcomes(std::span<const Job> jobs, const EncodedEvents& events) {
        if (!reader_lock_) {
            claimed_count_ -= jobs.size();
            return {};
        }
        FinishedDuplicates duplicates = job_index_.collect_duplicates(jobs);
        // Duplicates are not claimed, so only this mutex keeps another process from cancelling them at the same time.
        std::optional<UpdateMutexGuard> update_mutex;
        std::optional<EncodedEvents> merged_events;
        if (!duplicates.empty()) {
            try {
                update_mutex.emplace(reader_lock_->queue().state().lock_updates());
            } catch (const MutexBusyError&) {
                return std::unexpected(make_update_conflict(flush_conflict_since_, os::now()));
            }
            flush_conflict_since_.reset();
            if (reader_lock_->has_external_update()) exclude_cancelled_entries(duplicates);
            merged_events = {duplicates.insert_events(events.history), events.failed};
        }
        const auto record_events = [&] {
            history_writer_.value().record_events(merged_events ? *merged_events : events, rules_.effects,
                                                  failed_list_writer_);
        };
        if (StepResult<> result = try_locked_step(reader_lock_->queue(), record_events); !result) return result;
        claimed_count_ -= jobs.size();
        const std::string tombstones =
            job_index_.finish_jobs(jobs, duplicates, history_writer_.value().get_event_count());
        if (duplicates.empty()) {
            append_records(tombstones);
        } else {
            append_duplicate_records(tombstones);
        }
        return {};
    }

    /// The excluded duplicates still leave `job_index_`, which the external update has outdated in any case.
    void exclude_cancelled_entries(FinishedDuplicates& duplicates) {
        reader_lock_->read_external_updates();
        duplicates.erase_duplicates([this](uint64_t original_entry_id, uint64_t entry_id) {
            return reader_lock_->is_cancelled(original_entry_id) || reader_lock_->is_deleted(entry_id);
        });
    }

    StepResult<> flush_outcomes() {
        if (outcome_buffer_.empty()) return {};
        // The buffer is emptied first, so that an exception cannot record an event twice. Its entries then run again.
        OutcomeBuffer outcomes = std::exchange(outcome_buffer_, {});
        is_flush_blocked_ = false;
        StepResult<> result = write_outcomes(outcomes.jobs, outcomes.events);
        is_flush_blocked_ = !result;
        if (is_flush_blocked_) outcome_buffer_ = std::move(outcomes);
        return result;
    }

    /// After a conflict, the outcomes stay buffered until the consumer's retry of `flush` succeeds.
    void flush_unless_blocked() {
        if (!is_flush_blocked_) std::ignore = flush_outcomes();
    }

    /// Appends `records` that name duplicates, for which no disk space was reserved with the claim.
    void append_duplicate_records(const std::string& records) {
        if (records.empty()) return;
        reader_lock_->reserve_journal_space(records.size() + max_record_bytes * claimed_count_);
        append_records(records);
        reader_lock_->add_checkpoint_bytes(records.size());
    }

    void append_records(const std::string& records) {
        if (records.empty()) return;
        assert(reader_lock_);
        reader_lock_->append_records(records);
        if (!unsynced_since_) unsynced_since_ = os::now();
    }

    ConsumerOptions options_;
    FilterRules rules_;
    bool should_skip_backoffs_ = false;
    bool needs_refresh_ = false;
    IdleQueueCache idle_cache_;

    std::unique_ptr<QueueReaderLock> reader_lock_;
    std::optional<HistoryWriter> history_writer_;
    history::FailedListWriter failed_list_writer_;
    std::optional<Time> unsynced_since_;

    /// Empty while the queue is closed, and after a load has failed.
    GenerationalJobIndex job_index_;
    /// True if `job_index_` is empty or outdated, so that nothing may be claimed from it.
    bool needs_reload_ = false;
    Time loaded_at_;
    Duration idle_timeout_{};

    BlockedJobs blocked_jobs_;
    uint64_t claimed_count_ = 0;
    /// True if a flush has made jobs ready since the last claim.
    bool is_claim_due_ = false;
    /// Since when another process's update of pending entries has prevented claims.
    std::optional<Time> update_conflict_since_;

    OutcomeBuffer outcome_buffer_;
    bool is_flush_blocked_ = false;
    /// As `update_conflict_since_`, for outcomes that have duplicates.
    std::optional<Time> flush_conflict_since_;
};

}  // namespace

std::unique_ptr<QueueConsumer> make_consumer(ConsumerOptions options) {
    return make_queue_consumer(std::make_unique<FileConsumerBackend>(std::move(options)));
}

}  // namespace ctq::files
