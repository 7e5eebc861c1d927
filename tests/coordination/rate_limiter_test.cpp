#include "coordination/rate_limiter.hpp"

#include "store/contract.hpp"

namespace ctq::test {

TEST_CASE_FIXTURE(StoreFixture,
                  "a new rate key removes only the values that have expired" * doctest::test_suite("contract")) {
    SharedState& shared_state = store->get_shared_state();
    const auto three_days_ago = (store->get_precise_time() - 72h).time_since_epoch().count();
    const auto store_value = [&](const std::string& key, std::chrono::microseconds interval) {
        REQUIRE(shared_state.compare_and_swap(KeySpace::rate, key, "",
                                              fmt::format("{} {}", three_days_ago, interval.count())));
    };
    store_value("hourly", 1h);
    store_value("weekly", 168h);

    RateLimiter rate_limiter(shared_state, *store);
    CHECK(rate_limiter.try_acquire("new", 1s));
    CHECK(get_keys(shared_state.read_all_values(KeySpace::rate)) == StringList{"new", "weekly"});
    CHECK(!rate_limiter.try_acquire("weekly", 168h));
}

}  // namespace ctq::test
