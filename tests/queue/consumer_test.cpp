#include "queue/consumer.hpp"

#include <doctest/doctest.h>

#include <map>
#include <utility>

using namespace ctq;

namespace {

/// A stand-in for a store, with a manual clock. It logs each step, and fails those that are in `conflicts`.
struct FakeConsumerBackend final : ConsumerBackend {
    Time now() const override { return current_time; }
    BackendStatus get_status() const override { return status; }
    void skip_backoffs() override {}
    void set_filter_rules(const FilterRules& /*rules*/) override {}
    void save_progress(std::span<const Job> /*jobs*/) override {}
    void mark_started(std::span<const Job> /*jobs*/) override {}
    void complete_jobs(std::span<const Job> /*acknowledged*/, std::span<const Job> /*requeued*/,
                       const EncodedEvents& /*events*/) override {}

    StepResult<RefreshResult> refresh_queue(Time /*now*/) override {
        return run_step("refresh").transform([&] { return refresh_result; });
    }
    StepResult<Claim> claim_jobs(const FreeSlotCounter& /*count_free_slots*/, Time /*now*/) override {
        return run_step("claim").transform([] { return Claim(); });
    }
    StepResult<> flush() override {
        return run_step("flush").transform([&] { status.flush_at = infinite_future; });
    }
    StepResult<> sync() override {
        return run_step("sync").transform([&] { status.unsynced_since.reset(); });
    }
    StepResult<> close() override {
        return run_step("close").transform([&] { status.is_open = false; });
    }

    StepResult<> run_step(const std::string& step_name) {
        step_log += step_log.empty() ? step_name : " " + step_name;
        const auto match = conflicts.find(step_name);
        if (match == conflicts.end()) return {};
        return std::unexpected(match->second);
    }

    Time current_time{1h};
    BackendStatus status{.is_open = true, .claimed_count = 1, .loaded_at = current_time, .idle_timeout = 100ms};
    RefreshResult refresh_result;
    std::map<std::string, StepConflict> conflicts;
    std::string step_log;
};

struct StateMachineFixture {
    /// These return the steps that the backend ran during the call.
    std::string run_claim() const {
        consumer->claim_jobs([](const BatchKey&) { return 1; });
        return std::exchange(backend->step_log, {});
    }
    std::string run_poll() {
        wait_status = consumer->poll_timers();
        return std::exchange(backend->step_log, {});
    }

    std::unique_ptr<FakeConsumerBackend> owned_backend = std::make_unique<FakeConsumerBackend>();
    FakeConsumerBackend* backend = owned_backend.get();
    Time& now = backend->current_time;
    std::unique_ptr<QueueConsumer> consumer = make_queue_consumer(std::move(owned_backend));
    StepConflict lock_conflict = StepConflict::with_backoff("locked", true, 250ms);
    WaitStatus wait_status;
};

}  // namespace

TEST_CASE_FIXTURE(StateMachineFixture, "a consumer refreshes only after a change or at the backend's deadline") {
    backend->refresh_result.next_refresh_at = now + 1min;
    CHECK(run_claim() == "refresh claim");
    CHECK(run_claim() == "claim");
    consumer->mark_changed();
    CHECK(run_claim() == "refresh claim");
    now += 1min;
    CHECK(run_claim() == "refresh claim");
}

TEST_CASE_FIXTURE(StateMachineFixture, "a consumer syncs 500 ms after the oldest unsynced write") {
    backend->status.unsynced_since = now;
    CHECK(run_poll().empty());
    CHECK(wait_status.next_poll_at == now + 500ms);
    now += 500ms;
    CHECK(run_poll() == "sync");
    CHECK(wait_status.next_poll_at == infinite_future);
}

TEST_CASE_FIXTURE(StateMachineFixture, "a conflicting flush backs off up to its maximum delay, and delays no sync") {
    backend->status.flush_at = infinite_past;
    backend->conflicts["flush"] = lock_conflict;
    CHECK(run_poll() == "flush");
    CHECK(wait_status.next_poll_at == now + 1ms);
    now += 10s;
    CHECK(run_poll() == "flush");
    CHECK(wait_status.next_poll_at == now + 250ms);
    CHECK(wait_status.has_transient_blocker());

    backend->status.unsynced_since = now - 500ms;
    CHECK(run_poll() == "sync");
    backend->conflicts.clear();
    now += 250ms;
    CHECK(run_poll() == "flush");
    CHECK(wait_status.blockers.empty());
}

TEST_CASE_FIXTURE(StateMachineFixture, "a consumer closes one idle timeout after its last completed job") {
    now += 1s;
    CHECK(run_poll().empty());
    consumer->complete_jobs({}, {}, {});
    backend->status.claimed_count = 0;
    CHECK(run_poll().empty());
    CHECK(wait_status.next_poll_at == now + 100ms);
    now += 100ms;
    CHECK(run_poll() == "close");
}

TEST_CASE_FIXTURE(StateMachineFixture, "waiting jobs keep a queue open unless it is paused") {
    backend->status.claimed_count = 0;
    backend->status.has_waiting_jobs = true;
    now += 1s;
    CHECK(run_poll().empty());
    backend->refresh_result.paused_until = now + 1min;
    CHECK(run_claim() == "refresh");
    CHECK(run_poll() == "close");
    CHECK(wait_status.has_blocker(Blocker::Kind::queue_paused));
    CHECK(wait_status.next_claim_at == now + 1min);
}

TEST_CASE_FIXTURE(StateMachineFixture, "a notification ends the wait for a ticket, but not the back-off on a lock") {
    backend->conflicts["refresh"] = StepConflict::from_reservation(Error(ErrorKind::held, "held"));
    CHECK(run_claim() == "refresh claim");
    run_poll();
    CHECK(wait_status.next_claim_at == now + 1s);

    backend->conflicts["refresh"] = lock_conflict;
    consumer->mark_changed();
    CHECK(run_claim() == "refresh claim");
    consumer->mark_changed();
    CHECK(run_claim() == "claim");
}

TEST_CASE_FIXTURE(StateMachineFixture, "a conflicting claim is retried after its delay or after a refresh") {
    backend->conflicts["claim"] = StepConflict::with_fixed_delay("fence", 50ms);
    backend->status.next_claim_at = infinite_past;
    CHECK(run_claim() == "refresh claim");
    CHECK(run_claim().empty());
    run_poll();
    CHECK(wait_status.next_claim_at == now + 50ms);
    now += 50ms;
    CHECK(run_claim() == "claim");
    consumer->mark_changed();
    CHECK(run_claim() == "refresh claim");
}

TEST_CASE_FIXTURE(StateMachineFixture, "the conflict of an explicit close is reported once by an active consumer") {
    backend->conflicts["close"] = lock_conflict;
    CHECK_FALSE(consumer->close());
    CHECK(consumer->poll_timers().has_transient_blocker());
    CHECK(consumer->poll_timers().blockers.empty());
}
