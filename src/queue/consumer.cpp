#include "queue/consumer.hpp"

#include <algorithm>
#include <cassert>
#include <utility>
#include <vector>

#include "history/audit_event_writer.hpp"

namespace ctq {
namespace {

/// The maximum age of a write that is not durable. A power cut may cost up to one second of finished work.
constexpr Duration sync_interval = 500ms;

/// The last conflict of one backend step, and when the step may run again.
class RetryTimer {
public:
    /// Clears the timer if `result` is a success, and otherwise schedules the retry. Returns true for a success.
    template <class Value>
    bool record_result(const StepResult<Value>& result, Time now) {
        if (result) {
            clear();
            return true;
        }
        // A conflict with other delay bounds has another cause, so its back-off starts from the minimum.
        if (!conflict_ || conflict_->max_delay != result.error().max_delay) first_conflict_at_ = now;
        conflict_ = result.error();
        retry_at_ = now + std::clamp((now - first_conflict_at_) / 2, conflict_->min_delay, conflict_->max_delay);
        return false;
    }
    void clear() { conflict_.reset(); }
    /// Allows a retry from `now` on. The blocker is reported until then.
    void allow_retry(Time now) { retry_at_ = std::min(retry_at_, now); }

    bool has_conflict() const { return conflict_.has_value(); }
    /// Returns null if the step has no conflict.
    const Blocker* find_blocker() const { return conflict_ ? &conflict_->blocker : nullptr; }
    /// Returns `deadline`, or the time of the retry if that is later.
    Time postpone_deadline(Time deadline) const { return conflict_ ? std::max(deadline, retry_at_) : deadline; }

private:
    std::optional<StepConflict> conflict_;
    Time first_conflict_at_;
    Time retry_at_;
};

/// Adds `blocker` to `status`. Of several blockers of one kind, only the first is listed, and it is transient if any
/// is.
void add_blocker(WaitStatus& status, const Blocker& blocker) {
    const auto match = std::ranges::find(status.blockers, blocker.kind, &Blocker::kind);
    if (match == status.blockers.end()) {
        status.blockers.push_back(blocker);
    } else {
        match->is_transient |= blocker.is_transient;
    }
}

class ConsumerStateMachine final : public QueueConsumer {
public:
    explicit ConsumerStateMachine(std::unique_ptr<ConsumerBackend> backend) : backend_(std::move(backend)) {}

    void mark_changed() override {
        refresh_at_ = infinite_past;
        // The change may be the release of the other reader's ticket. A lock's back-off continues, so that a stream of
        // notifications does not cause a stream of lock attempts.
        const Blocker* blocker = refresh_retry_.find_blocker();
        if (blocker != nullptr && blocker->kind == Blocker::Kind::queue_reserved)
            refresh_retry_.allow_retry(infinite_past);
    }

    void skip_backoffs() override { backend_->skip_backoffs(); }
    void set_filter_rules(const FilterRules& rules) override { backend_->set_filter_rules(rules); }
    bool has_open_files() const override { return backend_->get_status().has_open_files; }

    bool is_paused() override {
        refresh_if_due();
        return is_paused_;
    }

    Claim claim_jobs(const FreeSlotCounter& count_free_slots) override {
        backend_->prepare_claim(count_free_slots);
        if (is_paused()) return {};
        const Time now = backend_->now();
        if (now < claim_retry_.postpone_deadline(now)) return {};
        StepResult<Claim> claim = backend_->claim_jobs(count_free_slots, now);
        if (claim && contains_cancelled_job(claim->jobs)) {
            complete_and_remove_cancelled({}, claim->jobs, {});
            claim = std::unexpected(StepConflict::with_fixed_delay("cancelled entries are being removed", 0ms));
        }
        return claim_retry_.record_result(claim, claim ? now : backend_->now()) ? std::move(*claim) : Claim();
    }

    void save_progress(std::span<const Job> jobs) override { backend_->save_progress(jobs); }
    void mark_started(std::span<const Job> jobs) override { backend_->mark_started(jobs); }

    bool has_cancelled_job(std::span<const Job> jobs) override {
        if (!jobs.empty()) backend_->read_cancellations();
        return contains_cancelled_job(jobs);
    }

    void complete_jobs(std::span<const Job> acknowledged, std::span<const Job> requeued,
                       const EncodedEvents& events) override {
        assert(acknowledged.size() + requeued.size() <= backend_->get_status().claimed_count);
        last_completed_at_ = backend_->now();
        if (has_cancelled_job(requeued)) return complete_and_remove_cancelled(acknowledged, requeued, events);
        backend_->complete_jobs(acknowledged, requeued, events);
    }

    bool flush() override {
        const BackendStatus backend_status = backend_->get_status();
        if (!backend_status.is_open || backend_status.flush_at == infinite_future) return true;
        return flush_retry_.record_result(backend_->flush(), backend_->now());
    }

    WaitStatus poll_timers() override {
        const Time now = backend_->now();
        if (backend_->get_status().is_open) run_due_steps(now);

        const BackendStatus backend_status = backend_->get_status();
        const State state = get_state(backend_status);
        // Another step may have done the work of one that conflicted: a claim or a sync can flush, for example.
        if (state == State::closed || backend_status.flush_at == infinite_future) flush_retry_.clear();
        if (state == State::closed || !backend_status.unsynced_since) sync_retry_.clear();

        WaitStatus status = make_wait_status(backend_status, now);
        // Only an idle consumer retries `close` itself. In any other state, the conflict has now been reported once.
        if (state != State::idle) close_retry_.clear();
        return status;
    }

    bool close() override {
        const StepResult<> result = backend_->close();
        return close_retry_.record_result(result, backend_->now());
    }

private:
    enum class State : uint8_t {
        /// Other readers can reserve the queue. Only the refresh timer runs.
        closed,
        /// Jobs are claimed or waiting. The flush, sync and maintenance timers run too.
        active,
        /// The queue is open without work. The idle timer runs too.
        idle,
    };

    State get_state(const BackendStatus& backend_status) const {
        if (!backend_status.is_open) return State::closed;
        const bool has_work = backend_status.claimed_count > 0 || (backend_status.has_waiting_jobs && !is_paused_);
        return has_work ? State::active : State::idle;
    }

    Time get_refresh_deadline(const BackendStatus& backend_status) const {
        return refresh_retry_.postpone_deadline(backend_status.needs_refresh ? infinite_past : refresh_at_);
    }
    Time get_flush_deadline(const BackendStatus& backend_status) const {
        return flush_retry_.postpone_deadline(backend_status.flush_at);
    }
    Time get_sync_deadline(const BackendStatus& backend_status) const {
        if (!backend_status.unsynced_since) return infinite_future;
        return sync_retry_.postpone_deadline(*backend_status.unsynced_since + sync_interval);
    }
    Time get_close_deadline(const BackendStatus& backend_status) const {
        if (get_state(backend_status) != State::idle) return infinite_future;
        const Time idle_since = std::max(last_completed_at_, backend_status.loaded_at);
        return close_retry_.postpone_deadline(idle_since + backend_status.idle_timeout);
    }

    bool contains_cancelled_job(std::span<const Job> jobs) const {
        return std::ranges::any_of(jobs, [this](const Job& job) { return backend_->is_cancelled(job); });
    }

    /// As `complete_jobs`, but the cancelled jobs among `requeued` leave the queue with a `cancelled` event.
    void complete_and_remove_cancelled(std::span<const Job> acknowledged, std::span<const Job> requeued,
                                       EncodedEvents events) {
        std::vector<Job> removed_jobs(acknowledged.begin(), acknowledged.end());
        std::vector<Job> retained_jobs;
        AuditEventWriter event_writer({Outcome::cancelled, backend_->now(), "it was cancelled while it ran"},
                                      [&](std::string_view encoded_events) { events.history += encoded_events; });
        for (const Job& job : requeued) {
            const bool is_cancelled = backend_->is_cancelled(job);
            if (is_cancelled) event_writer.record_action(job.entry());
            (is_cancelled ? removed_jobs : retained_jobs).push_back(job);
        }
        event_writer.flush();
        backend_->complete_jobs(removed_jobs, retained_jobs, events);
    }

    void refresh_if_due() {
        const Time now = backend_->now();
        if (now < get_refresh_deadline(backend_->get_status())) return;
        const StepResult<RefreshResult> result = backend_->refresh_queue(now);
        if (!refresh_retry_.record_result(result, backend_->now())) {
            // A backend takes no lock on a paused queue, so a conflict implies that there is no pause.
            is_paused_ = false;
            refresh_at_ = infinite_past;
            return;
        }
        is_paused_ = result->paused_until.has_value();
        refresh_at_ = std::min(result->next_refresh_at, result->paused_until.value_or(infinite_future));
        // The change that caused this refresh may have ended the last claim's conflict.
        claim_retry_.allow_retry(now);
    }

    /// Each step can make the following ones unnecessary, so the backend's status is read again before each.
    void run_due_steps(Time now) {
        backend_->run_maintenance(now);
        if (now >= get_close_deadline(backend_->get_status()) && close()) return;
        if (now >= get_sync_deadline(backend_->get_status())) sync_retry_.record_result(backend_->sync(), now);
        if (now >= get_flush_deadline(backend_->get_status())) flush_retry_.record_result(backend_->flush(), now);
    }

    WaitStatus make_wait_status(const BackendStatus& backend_status, Time now) const {
        WaitStatus status{.next_claim_at = get_refresh_deadline(backend_status),
                          .remaining_count = backend_status.remaining_count};
        if (backend_status.is_open) {
            status.schedule_poll(std::min({backend_status.maintenance_at, get_flush_deadline(backend_status),
                                           get_sync_deadline(backend_status), get_close_deadline(backend_status)}));
        }
        for (const RetryTimer* retry_timer : {&refresh_retry_, &flush_retry_, &sync_retry_, &close_retry_}) {
            if (const Blocker* blocker = retry_timer->find_blocker()) add_blocker(status, *blocker);
        }
        if (is_paused_) {
            add_blocker(status, {.kind = Blocker::Kind::queue_paused});
        } else {
            add_claim_status(status, backend_status, now);
        }
        return status;
    }

    /// Adds to `status` why unclaimed jobs wait, and when a claim may next find one.
    void add_claim_status(WaitStatus& status, const BackendStatus& backend_status, Time now) const {
        if (const Blocker* blocker = claim_retry_.find_blocker()) add_blocker(status, *blocker);
        if (!backend_status.wait_reason.empty())
            add_blocker(status, {.reason = std::string(backend_status.wait_reason), .is_transient = true});

        Time next_claim_at = backend_status.next_claim_at;
        if (const BlockedJobs* blocked_jobs = backend_status.blocked_jobs;
            blocked_jobs != nullptr && !blocked_jobs->empty()) {
            add_blocker(status, blocked_jobs->make_blocker(now));
            next_claim_at = std::min(next_claim_at, blocked_jobs->get_next_recheck_time());
        }
        // A claim that has conflicted is retried exactly when its timer expires.
        status.schedule_claim(
            claim_retry_.postpone_deadline(claim_retry_.has_conflict() ? infinite_past : next_claim_at));
    }

    std::unique_ptr<ConsumerBackend> backend_;
    /// As of the last refresh.
    bool is_paused_ = false;
    Time refresh_at_ = infinite_past;
    Time last_completed_at_ = infinite_past;

    RetryTimer refresh_retry_;
    RetryTimer claim_retry_;
    RetryTimer flush_retry_;
    RetryTimer sync_retry_;
    RetryTimer close_retry_;
};

}  // namespace

std::unique_ptr<QueueConsumer> make_queue_consumer(std::unique_ptr<ConsumerBackend> backend) {
    return std::make_unique<ConsumerStateMachine>(std::move(backend));
}

}  // namespace ctq
