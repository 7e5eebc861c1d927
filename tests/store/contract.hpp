#pragma once

#include "support/fixtures.hpp"

#ifdef CTQ_HAS_POSTGRES
#include "store/postgres/connection.hpp"
#include "store/postgres/postgres_store.hpp"
#endif

namespace ctq::test {

/// A store with one empty queue, q: a directory, or the database that $CTQ_TEST_DATABASE names. The suite "contract"
/// runs once for each.
struct StoreFixture {
    StoreFixture() {
#ifdef CTQ_HAS_POSTGRES
        if (database_url) postgres::Connection(*database_url).execute_script("drop schema if exists ctq cascade");
#endif
        store = open_store();
        enqueue_requests({});
    }

    /// Opens another instance of the same store, as another process would.
    std::unique_ptr<Store> open_store() {
#ifdef CTQ_HAS_POSTGRES
        if (database_url) return postgres::open_store(*database_url, {.warn = ignore});
#endif
        return directory.open_store();
    }

    void enqueue_requests(const StringList& requests, const std::string& queue = "q") const {
        REQUIRE(store->enqueue(queue, make_test_payload(requests), std::nullopt));
    }
    StringList get_pending_objects() const { return list_pending_objects(*store); }
    LockHolder make_holder(HolderKind kind = HolderKind::barrier) const {
        return make_process_holder(kind, store->now());
    }

    std::optional<std::string> database_url = os::get_env("CTQ_TEST_DATABASE");
    FileStoreFixture directory;
    std::unique_ptr<Store> store;
};

}  // namespace ctq::test
