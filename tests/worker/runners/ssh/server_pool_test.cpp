#include "worker/runners/ssh/server_pool.hpp"

#include <doctest/doctest.h>

using namespace ctq;
using namespace ctq::worker;

namespace {

struct TwoServerFixture {
    ServerPool pool;
    ServerPool::Requirements requirements{{"big", "small"}, "scan"};
    ServerPool::Instant now{1h};

    TwoServerFixture() {
        pool.add_server("big", 4);
        pool.add_server("small", 2);
        pool.request_connections(requirements);
        for (const ServerPool::ConnectionId& connection : pool.begin_due_connections(now))
            pool.on_connected(connection);
    }

    /// Returns the initial of the server that each session was assigned to, in order.
    std::string acquire_all_sessions() {
        std::string initials;
        while (const auto connection = pool.select_connection(requirements, now)) {
            pool.acquire_session(*connection);
            initials += connection->server.front();
        }
        return initials;
    }
};

}  // namespace

TEST_CASE_FIXTURE(TwoServerFixture, "select_connection prefers the least loaded server until all slots are in use") {
    CHECK(acquire_all_sessions() == "bsbbsb");
    CHECK(pool.get_unavailable_reason(requirements, now) == "");
    pool.release_session({"small", 0}, now);
    CHECK(acquire_all_sessions() == "s");
}

TEST_CASE_FIXTURE(TwoServerFixture,
                  "a failed server is probed with exponential back-off, and used again once it connects") {
    for (const auto backoff : {1s, 2s, 4s, 8s, 16s, 30s, 30s}) {
        pool.on_connection_failed({"big", 0}, "refused", now);
        CHECK(pool.get_next_probe_time(now) == now + backoff);
        CHECK(pool.begin_due_connections(now + backoff - 1ms).empty());
        CHECK(pool.begin_due_connections(now += backoff).size() == 1);
    }
    CHECK(acquire_all_sessions() == "ss");
    pool.on_connected({"big", 0});
    CHECK(acquire_all_sessions() == "bbbb");
}

TEST_CASE_FIXTURE(TwoServerFixture, "a missing program excludes a server only for that program") {
    pool.mark_program_missing("big", "scan", now);
    pool.on_connection_failed({"small", 0}, "refused", now);
    CHECK(pool.get_unavailable_reason(requirements, now) == "big has no command 'scan'; small: refused");
    requirements.program = "copy";
    CHECK(acquire_all_sessions() == "bbbb");
}

TEST_CASE_FIXTURE(TwoServerFixture, "a server with a low session limit gets more connections") {
    pool.limit_sessions({"big", 0}, 1);
    CHECK(acquire_all_sessions() == "bss");
    for (int added_count = 0; added_count < 3; ++added_count) pool.on_connected(pool.begin_due_connections(now).at(0));
    CHECK(pool.begin_due_connections(now).empty());
    CHECK(acquire_all_sessions() == "bbb");
}

TEST_CASE_FIXTURE(TwoServerFixture,
                  "a retired connection is replaced at once, and drained when its sessions have ended") {
    pool.acquire_session({"small", 0});
    pool.retire_connection({"small", 0});
    CHECK(pool.begin_due_connections(now).at(0) == ServerPool::ConnectionId{"small", 1});
    CHECK_FALSE(pool.is_drained({"small", 0}));
    pool.release_session({"small", 0}, now);
    CHECK(pool.is_drained({"small", 0}));
}
