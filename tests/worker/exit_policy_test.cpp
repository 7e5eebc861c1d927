#include "worker/exit_policy.hpp"

#include "support/fixtures.hpp"

using namespace ctq;
using namespace ctq::worker;
using Kind = Blocker::Kind;

TEST_CASE("should_keep_waiting waits for a lock, slot or resource only until the timeout") {
    for (const Kind kind : {Kind::contention, Kind::slots_full, Kind::resource_shortage}) {
        CAPTURE(kind);
        const WaitStatus status{.blockers = {{.kind = kind}}};
        CHECK(should_keep_waiting(status, false));
        CHECK_FALSE(should_keep_waiting(status, true));
    }
}

TEST_CASE("should_keep_waiting waits for a transient blocker after the timeout") {
    CHECK(should_keep_waiting({.blockers = {{.kind = Kind::contention, .is_transient = true}}}, true));
}

TEST_CASE("should_keep_waiting does not wait for a back-off or for an operator") {
    CHECK_FALSE(should_keep_waiting({.next_claim_at = Time{1h}, .remaining_count = 1}, false));
    for (const Kind kind : {Kind::queue_paused, Kind::outside_window, Kind::queue_reserved, Kind::queue_error,
                            Kind::task_paused, Kind::runner_unavailable, Kind::invalid_config}) {
        CAPTURE(kind);
        CHECK_FALSE(should_keep_waiting({.blockers = {{.kind = kind}}}, false));
    }
}

TEST_CASE("format_blocked_reasons names the queue, and reports a slot pool once") {
    const WaitStatus status{.blockers = {{.kind = Kind::slots_full, .reason = "pool is full"},
                                         {.kind = Kind::slots_full, .reason = "pool is full"},
                                         {.kind = Kind::queue_paused, .queue = "p"},
                                         {.kind = Kind::contention, .reason = "barrier is held", .queue = "q"}}};
    CHECK(format_blocked_reasons(status) ==
          StringList{"pool is full", "entries of queue 'q' are blocked: barrier is held"});
}

TEST_CASE("find_unavailable_reason ignores a temporary failure only with --watch") {
    WaitStatus status{.blockers = {{.kind = Kind::runner_unavailable, .reason = "temporary"}}};
    CHECK(find_unavailable_reason(status, false) == "temporary");
    CHECK(find_unavailable_reason(status, true).empty());
    status.blockers.push_back({.kind = Kind::runner_failed, .reason = "permanent"});
    CHECK(find_unavailable_reason(status, true) == "permanent");
}
