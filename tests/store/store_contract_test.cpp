#include "coordination/server_health.hpp"
#include "queue/tickets.hpp"
#include "store/contract.hpp"

using namespace ctq;
using namespace ctq::test;

TEST_SUITE_BEGIN("contract");

TEST_CASE_FIXTURE(StoreFixture, "a missing queue reads as empty and is not created") {
    CHECK(list_pending_objects(*store, "absent").empty());
    CHECK_FALSE(store->get_queue_state("absent").ticket);
    CHECK_FALSE(store->has_queue("absent"));
    CHECK(store->list_queues() == StringList{"q"});
}

TEST_CASE_FIXTURE(StoreFixture, "list_queues sorts names bytewise") {
    for (const char* name : {"b", "Z", "caf\xe9"}) enqueue_requests({}, name);
    CHECK(store->list_queues() == StringList{"Z", "b", "caf\xe9", "q"});
}

TEST_CASE_FIXTURE(StoreFixture, "entries are in enqueue order regardless of their submit times") {
    enqueue_requests({"u|1900000000000|t|first"});
    reserve_entries(*store, 1, {"first"});
    enqueue_requests({"u|1100000000000|t|second"});
    CHECK(get_pending_objects() == StringList{"first", "second"});
    store->release_ticket("q", 1, false);
    CHECK(get_pending_objects() == StringList{"first", "second"});
}

TEST_CASE_FIXTURE(StoreFixture, "enqueue rejects the whole payload if it exceeds the capacity") {
    enqueue_requests({"a", "b"});
    CHECK_FALSE(store->enqueue("q", make_test_payload({"c", "d"}), 3));
    CHECK(store->enqueue("q", make_test_payload({"c"}), 3));
    CHECK(get_pending_objects() == StringList{"a", "b", "c"});
}

TEST_CASE_FIXTURE(StoreFixture, "release_ticket removes the delivered entries but not later ones") {
    enqueue_requests({"a", "b", "c"});
    reserve_entries(*store, 7, {"a", "c"});
    enqueue_requests({"a"});
    open_store()->release_ticket("q", 7, true);
    CHECK(get_pending_objects() == StringList{"b", "a"});
}

TEST_CASE_FIXTURE(StoreFixture, "a ticket excludes other readers, and the error names it") {
    enqueue_requests({"a"});
    reserve_entries(*store, 7, {"a"});
    CHECK(std::string(catch_error([&] { reserve_entries(*open_store(), 8, {}); }).value().what()).contains("ticket 7"));
    CHECK(store->get_queue_state("q").ticket.value().state == HolderState::ownerless);
}

TEST_CASE_FIXTURE(StoreFixture, "releasing an unknown or released ticket changes nothing") {
    enqueue_requests({"a"});
    reserve_entries(*store, 7, {"a"});
    CHECK(get_error_kind([&] { store->release_ticket("q", 8, true); }) == ErrorKind::not_found);
    store->release_ticket("q", 7, false);
    CHECK(get_error_kind([&] { store->release_ticket("q", 7, true); }) == ErrorKind::not_found);
    CHECK(get_pending_objects() == StringList{"a"});
}

TEST_CASE_FIXTURE(StoreFixture, "a process-scoped ticket cannot be released, and ends with its reservation") {
    enqueue_requests({"a"});
    auto reservation = store->reserve_queue("q", {1, make_holder(HolderKind::dequeue)});
    CHECK(get_error_kind([&] { open_store()->release_ticket("q", 1, true); }) == ErrorKind::held);
    reservation.reset();
    CHECK_FALSE(store->get_queue_state("q").ticket);
    CHECK(get_pending_objects() == StringList{"a"});
}

TEST_CASE_FIXTURE(StoreFixture, "an empty ticket blocks no reader, removes no entry and can be released once") {
    reserve_entries(*store, 1, {});
    enqueue_requests({"a"});
    reserve_entries(*store, 2, {"a"});
    store->release_ticket("q", 1, true);
    CHECK(get_error_kind([&] { store->release_ticket("q", 1, true); }) == ErrorKind::not_found);
    CHECK(get_pending_objects() == StringList{"a"});
}

TEST_CASE_FIXTURE(StoreFixture, "a reused empty ticket number refers to the latest ticket") {
    reserve_entries(*store, 1, {});
    enqueue_requests({"a"});
    reserve_entries(*store, 1, {"a"});
    store->release_ticket("q", 1, true);
    CHECK(get_pending_objects().empty());
    CHECK(get_error_kind([&] { store->release_ticket("q", 1, true); }) == ErrorKind::not_found);
}

TEST_CASE_FIXTURE(StoreFixture, "an expired ticket number is refused until release_abandoned_locks") {
    enqueue_requests({"a"});
    reserve_entries(*store, 1, {"a"}, store->now() - 1s);
    CHECK(get_error_kind([&] { store->release_ticket("q", 1, true); }) == ErrorKind::not_found);
    CHECK(get_error_kind([&] { reserve_entries(*store, 1, {"a"}); }) == ErrorKind::held);
    reserve_entries(*store, 2, {});
    CHECK(store->get_queue_state("q").expired_tickets == std::vector<int64_t>{1});
    store->release_abandoned_locks("q");
    CHECK(get_error_kind([&] { reserve_entries(*store, 1, {"a"}); }) == std::nullopt);
}

TEST_CASE_FIXTURE(StoreFixture, "a pause persists until it is cleared") {
    store->set_pause("q", infinite_future);
    CHECK(open_store()->get_queue_state("q").paused_until == infinite_future);
    store->set_pause("q", std::nullopt);
    CHECK(open_store()->get_queue_state("q").paused_until == std::nullopt);
}

TEST_CASE_FIXTURE(StoreFixture, "a watcher reports only the requested queues") {
    const auto watch = store->watch_queues({"q"});
    enqueue_requests({"a"}, "other");
    enqueue_requests({"a"});
    StringList changed_queues;
    CHECK(wait_until([&] {
        changed_queues = watch->poll_changed_queues();
        return !changed_queues.empty();
    }));
    CHECK(changed_queues == StringList{"q"});
}

TEST_CASE_FIXTURE(StoreFixture, "a process-scoped barrier has one holder, and ends with its guard") {
    const auto second_store = open_store();
    auto guard = store->acquire_barrier({"k"}, make_holder());
    CHECK(get_error_kind([&] { second_store->acquire_barrier({"k"}, make_holder()); }) == ErrorKind::held);
    CHECK(get_error_kind([&] { second_store->release_barrier({"k"}); }) == ErrorKind::held);
    guard.reset();
    CHECK(second_store->list_barriers().empty());
    CHECK(second_store->acquire_barrier({"k"}, make_holder()) != nullptr);
}

TEST_CASE_FIXTURE(StoreFixture, "a detached barrier lasts until it is released or expires") {
    store->acquire_barrier({"kept"}, {HolderKind::barrier, "ana", store->now()});
    store->acquire_barrier({"brief"}, {HolderKind::barrier, "ana", store->now(), false, store->now() - 1s});
    CHECK(open_store()->list_barriers().size() == 1);
    CHECK_FALSE(store->release_barrier({"brief"}));
    CHECK(open_store()->release_barrier({"kept"}));
    CHECK_FALSE(store->release_barrier({"kept"}));
}

TEST_CASE_FIXTURE(StoreFixture, "an extended or detached barrier outlives its guard") {
    store->acquire_barrier({"extended"}, make_holder())->extend_until(store->now() + 1h);
    store->acquire_barrier({"handed"}, make_holder())
        ->detach_from_process({HolderKind::unkillable_command, "process 7", store->now()});
    const auto second_store = open_store();
    CHECK(get_error_kind([&] { second_store->acquire_barrier({"extended"}, make_holder()); }) == ErrorKind::held);
    CHECK(std::string(catch_error([&] { second_store->acquire_barrier({"handed"}, make_holder()); }).value().what())
              .contains("process 7"));
}

TEST_CASE_FIXTURE(StoreFixture, "barrier keys of different kinds do not conflict") {
    const auto object_guard = store->acquire_barrier({"x"}, make_holder());
    const auto slot_guard = store->acquire_barrier({"x", BarrierKey::Kind::slot}, make_holder());
    CHECK(store->list_barriers().size() == 2);
}

TEST_CASE_FIXTURE(StoreFixture, "a server outage keeps its first cause until recovery") {
    ServerHealth(*store).report_outage("node", "", "refused");
    ServerHealth(*open_store()).report_outage("node", "", "timed out");
    CHECK(ServerHealth(*store).read_snapshot().get_server_state("node").outage.value().reason == "refused");
    ServerHealth(*store).report_recovery("node", "");
    ServerHealth(*store).report_outage("node", "scan", "missing");
    CHECK(ServerHealth(*store).read_snapshot().is_unavailable("node", "scan"));
    CHECK_FALSE(ServerHealth(*store).read_snapshot().is_unavailable("node", "copy"));
}

TEST_CASE_FIXTURE(StoreFixture, "all workers share the slots of a pool") {
    const SlotPool pool{"task t", 2};
    const auto other_store = open_store();
    SlotSemaphore local_semaphore(*store, make_holder(HolderKind::worker));
    SlotSemaphore remote_semaphore(*other_store, make_holder(HolderKind::worker));
    auto first_slot = local_semaphore.try_acquire(pool, "one");
    const auto second_slot = remote_semaphore.try_acquire(pool, "two");
    CHECK(remote_semaphore.try_acquire(pool, "three") == nullptr);
    CHECK_FALSE(remote_semaphore.may_have_free_slot(pool));
    CHECK(list_used_slots(pool.name, store->list_barriers()).size() == 2);
    first_slot.reset();
    CHECK(wait_until([&] { return remote_semaphore.poll_full_pools() == 0ms; }));
    CHECK(remote_semaphore.try_acquire(pool, "three") != nullptr);
}

TEST_SUITE_END();

TEST_CASE("only the latest empty tickets are retained") {
    RetiredTickets retired_tickets;
    for (int64_t ticket_number = 0; ticket_number <= int64_t{RetiredTickets::max_empty_tickets}; ++ticket_number)
        CHECK(retired_tickets.record_detached(ticket_number, false));
    CHECK_FALSE(retired_tickets.release_empty_ticket(0, std::nullopt));
    CHECK_FALSE(retired_tickets.release_empty_ticket(1, Ticket{1}));
    CHECK(retired_tickets.release_empty_ticket(1, Ticket{2}));
}
