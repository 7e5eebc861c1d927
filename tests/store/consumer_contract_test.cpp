#include "history/event_log.hpp"
#include "store/contract.hpp"

using namespace ctq;
using namespace ctq::test;

namespace {

/// Drives a consumer of queue q in the way that the scheduler does.
struct ConsumerFixture : StoreFixture {
    ConsumerFixture() { reopen_consumer(); }

    void reopen_consumer(const FilterRules& rules = {}) {
        if (consumer) REQUIRE(consumer->close());
        consumer = store->make_consumer("q", make_holder(HolderKind::worker));
        consumer->set_filter_rules(rules);
    }

    Claim claim_jobs(size_t max_jobs = 10, const std::string& task = "") const {
        consumer->mark_changed();
        Claim claim =
            consumer->claim_jobs([&](const BatchKey& key) { return task.empty() || key.task == task ? max_jobs : 0; });
        consumer->poll_timers();
        return claim;
    }

    Claim start_jobs(size_t max_jobs = 10) const {
        Claim started_claim = claim_jobs(max_jobs);
        for (Job& job : started_claim.jobs)
            job.state = {.is_started = true, .attempt_count = 1, .running_since = store->now()};
        if (started_claim.jobs.empty()) return started_claim;
        consumer->save_progress(started_claim.jobs);
        consumer->mark_started(started_claim.jobs);
        return started_claim;
    }

    StringList finish_jobs(Claim started_claim) const {
        EncodedEvents events;
        EventEncoder encoder(events.history);
        for (Job& job : started_claim.jobs) {
            encoder.append_event({.time = store->now(), .entry = job.entry()});
            job.event_end_offset = events.history.size();
        }
        if (!started_claim.jobs.empty()) consumer->complete_jobs(started_claim.jobs, {}, events);
        return get_job_objects(started_claim.jobs);
    }

    void requeue_with_backoff(Claim started_claim) const {
        for (Job& job : started_claim.jobs)
            job.state = {.is_started = true, .attempt_count = 1, .retry_at = store->now() + 1h};
        consumer->complete_jobs({}, started_claim.jobs, {});
    }

    StringList get_remaining_objects() {
        reopen_consumer();
        return get_pending_objects();
    }

    std::unique_ptr<QueueConsumer> consumer;
};

}  // namespace

TEST_SUITE_BEGIN("contract");

TEST_CASE_FIXTURE(ConsumerFixture, "claim_jobs returns the earliest entries of one task, with distinct objects") {
    enqueue_requests({"one|a", "two|b", "two|a", "one|c", "one|d"});
    Claim first_claim = start_jobs(2);
    CHECK(get_job_objects(first_claim.jobs) == StringList{"a", "c"});
    CHECK(finish_jobs(claim_jobs(10, "two")) == StringList{"b"});
    finish_jobs(std::move(first_claim));
    CHECK(finish_jobs(claim_jobs(10, "two")) == StringList{"a"});
    CHECK(get_remaining_objects() == StringList{"d"});
}

TEST_CASE_FIXTURE(ConsumerFixture, "claim_jobs returns nothing without a free slot") {
    enqueue_requests({"a"});
    CHECK(claim_jobs(0).jobs.empty());
    CHECK(finish_jobs(start_jobs()) == StringList{"a"});
}

TEST_CASE_FIXTURE(ConsumerFixture, "duplicates are deleted when their original ends, and not earlier") {
    enqueue_requests({"a", "b", "a", "b"});
    Claim running_claim = start_jobs(1);
    CHECK(get_pending_objects() == StringList{"a", "b", "a", "b"});
    CHECK(finish_jobs(std::move(running_claim)) == StringList{"a"});
    CHECK(get_remaining_objects() == StringList{"b", "b"});
}

TEST_CASE_FIXTURE(ConsumerFixture, "complete_jobs promotes the oldest duplicate if the original never started") {
    enqueue_requests({"ana|1|t|a", "bob|2|t|a", "eve|3|t|a"});
    finish_jobs(claim_jobs());
    const Claim second_claim = start_jobs();
    CHECK(second_claim.jobs.at(0).entry().line() == "bob|2|t|a");
    finish_jobs(second_claim);
    CHECK(get_remaining_objects().empty());
}

TEST_CASE_FIXTURE(ConsumerFixture, "an original that is saved and requeued unstarted keeps its duplicates") {
    enqueue_requests({"a", "a"});
    Claim first_claim = claim_jobs();
    first_claim.jobs.at(0).state = {.is_started = true, .attempt_count = 1, .running_since = store->now()};
    consumer->save_progress(first_claim.jobs);
    first_claim.jobs.at(0).state = {};
    consumer->complete_jobs({}, first_claim.jobs, {});
    first_claim = {};
    CHECK(get_remaining_objects() == StringList{"a", "a"});
    finish_jobs(start_jobs());
    CHECK(get_remaining_objects().empty());
}

TEST_CASE_FIXTURE(ConsumerFixture, "an entry enqueued after its original has started is not a duplicate") {
    enqueue_requests({"a"});
    Claim first_claim = start_jobs();
    enqueue_requests({"a"});
    CHECK(claim_jobs().jobs.empty());
    finish_jobs(std::move(first_claim));
    CHECK(finish_jobs(start_jobs()) == StringList{"a"});
}

TEST_CASE_FIXTURE(ConsumerFixture, "every entry is claimed with keep_duplicates") {
    reopen_consumer({.keep_duplicates = true});
    enqueue_requests({"a", "a"});
    CHECK(finish_jobs(start_jobs()) == StringList{"a"});
    CHECK(finish_jobs(start_jobs()) == StringList{"a"});
}

TEST_CASE_FIXTURE(ConsumerFixture, "job state is persistent, and a back-off blocks the object's later entries") {
    enqueue_requests({"one|a", "two|a"});
    requeue_with_backoff(start_jobs());
    reopen_consumer();
    CHECK(claim_jobs().jobs.empty());
    CHECK(consumer->poll_timers().next_claim_at > store->now() + 59min);
    reopen_consumer();
    consumer->skip_backoffs();
    const Claim retry_claim = claim_jobs();
    CHECK(retry_claim.jobs.at(0).task() == "one");
    CHECK(retry_claim.jobs.at(0).state.attempt_count == 1);
    finish_jobs(retry_claim);
}

TEST_CASE_FIXTURE(ConsumerFixture, "a claim holds a barrier on its objects") {
    enqueue_requests({"a"});
    Claim running_claim = start_jobs();
    CHECK(get_error_kind([&] { open_store()->acquire_barrier({"a"}, make_holder()); }) == ErrorKind::held);
    finish_jobs(std::move(running_claim));
    reopen_consumer();
    CHECK(store->list_barriers().empty());
}

TEST_CASE_FIXTURE(ConsumerFixture, "a barred job is skipped, reported, and claimed after the barrier's release") {
    const auto other_store = open_store();
    auto barrier_guard = other_store->acquire_barrier({"a"}, make_holder());
    enqueue_requests({"a", "b"});
    CHECK(finish_jobs(start_jobs()) == StringList{"b"});
    const auto is_barrier_reported = [&] {
        CHECK(claim_jobs().jobs.empty());
        const WaitStatus status = consumer->poll_timers();
        const Blocker* blocker = status.find_blocker(Blocker::Kind::contention);
        return blocker != nullptr && blocker->reason.contains("barrier 'a'");
    };
    CHECK(wait_until(is_barrier_reported));
    barrier_guard.reset();
    CHECK(wait_until([&] { return finish_jobs(start_jobs()) == StringList{"a"}; }));
}

TEST_CASE_FIXTURE(ConsumerFixture, "claim_jobs returns nothing from a paused queue") {
    enqueue_requests({"a"});
    store->set_pause("q", infinite_future);
    CHECK(claim_jobs().jobs.empty());
    CHECK(consumer->poll_timers().has_blocker(Blocker::Kind::queue_paused));
    store->set_pause("q", std::nullopt);
    CHECK(finish_jobs(start_jobs()) == StringList{"a"});
}

TEST_CASE_FIXTURE(ConsumerFixture, "a ticket and a consumer exclude each other") {
    enqueue_requests({"a"});
    reserve_entries(*store, 7, {"a"});
    CHECK(claim_jobs().jobs.empty());
    const Blocker blocker = consumer->poll_timers().blockers.at(0);
    CHECK(blocker.kind == Blocker::Kind::queue_reserved);
    CHECK(blocker.error.value().kind() == ErrorKind::held);
    store->release_ticket("q", 7, false);
    Claim running_claim = start_jobs();
    CHECK(get_error_kind([&] { reserve_entries(*open_store(), 8, {}); }) == ErrorKind::held);
    CHECK(finish_jobs(std::move(running_claim)) == StringList{"a"});
}

TEST_CASE_FIXTURE(ConsumerFixture, "a fence starts after earlier entries and blocks later ones") {
    enqueue_requests({"put|a", "removeaip|x", "removeaip|y", "put|b"});
    Claim earlier_claim = start_jobs();
    CHECK(get_job_objects(earlier_claim.jobs) == StringList{"a"});
    CHECK(claim_jobs().jobs.empty());
    finish_jobs(std::move(earlier_claim));
    Claim fence_claim = start_jobs();
    CHECK(get_job_objects(fence_claim.jobs) == StringList{"x", "y"});
    CHECK(claim_jobs().jobs.empty());
    finish_jobs(std::move(fence_claim));
    CHECK(finish_jobs(start_jobs()) == StringList{"b"});
}

TEST_CASE_FIXTURE(ConsumerFixture, "a fence ignores entries in back-off, and blocks during its own back-off") {
    enqueue_requests({"put|a", "removeaip|x", "put|b"});
    requeue_with_backoff(start_jobs());
    Claim fence_claim = start_jobs();
    CHECK(get_job_objects(fence_claim.jobs) == StringList{"x"});
    requeue_with_backoff(std::move(fence_claim));
    CHECK(claim_jobs().jobs.empty());
}

TEST_CASE_FIXTURE(ConsumerFixture, "entries are not deduplicated across a fence") {
    enqueue_requests({"put|a", "put|a", "removeaip|x", "removeaip|x", "put|a", "removeaip|x"});
    for (const char* object : {"a", "x", "a", "x"}) CHECK(finish_jobs(start_jobs()) == StringList{object});
    CHECK(get_remaining_objects().empty());
}

TEST_CASE_FIXTURE(ConsumerFixture, "set_filter_rules applies to unclaimed entries") {
    enqueue_requests({"put|a", "purge|x"});
    Claim earlier_claim = start_jobs();
    FilterRules rules;
    rules.effects.set_effects("purge", {.affects_others = true});
    consumer->set_filter_rules(rules);
    CHECK(claim_jobs().jobs.empty());
    finish_jobs(std::move(earlier_claim));
    CHECK(finish_jobs(start_jobs()) == StringList{"x"});
    CHECK(get_remaining_objects().empty());
}

TEST_CASE_FIXTURE(ConsumerFixture, "a failed entry moves to the failed list, and rewrite_list enqueues it again") {
    enqueue_requests({"a"});
    Claim running_claim = start_jobs();
    EncodedEvents events;
    const Event failure{
        .time = store->now(), .entry = running_claim.jobs.at(0).entry(), .entry_state = EntryState::failed};
    append_event_record(events.failed, failure);
    EventEncoder(events.history).append_event(failure);
    consumer->complete_jobs(running_claim.jobs, {}, events);
    running_claim = {};
    CHECK(get_remaining_objects().empty());
    store->rewrite_list("q", SideList::failed, [](const Source& list, const Sink& /*keep*/, const Sink& /*record*/) {
        std::string lines;
        for_each_event(
            list, [&](const Event& event, std::string_view) { lines.append(event.entry.line()) += '\n'; }, ignore);
        return make_payload(lines);
    });
    CHECK(get_pending_objects() == StringList{"a"});
}

TEST_SUITE_END();
