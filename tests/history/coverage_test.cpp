#include "history/coverage.hpp"

#include "history/due_objects.hpp"
#include "history/events.hpp"
#include "history/retention.hpp"
#include "support/fixtures.hpp"

namespace ctq::test {
namespace {

using history::Coverage;

/// Records events with arbitrary times in queue `q`, for the task `t` and a period of 30 days.
struct CoverageFixture : FileStoreFixture {
    std::unique_ptr<Store> store = open_store();
    Time now = store->now();
    Time since = now - std::chrono::days(30);
    history::Inventory inventory;
    WarningHandler warn = [this](const std::string& message) { warnings.push_back(message); };

    CoverageFixture() { store->enqueue("q", make_test_payload({"other|x"}), std::nullopt); }

    void record_outcome(const std::string& object, int age_days, EntryState state = EntryState::finished) {
        inventory.add_object(object);
        store->record_events("q", encode_outcome("t|" + object, now - std::chrono::days(age_days), state));
    }
    void seal_segment() const {
        const auto storage = store->open_history("q");
        storage->close_log(storage->load_index().end - 1);
        history::seal_closed_logs(*storage);
    }
    Coverage::Row get_first_row() const {
        return Coverage(*store, {}, inventory, {{"q"}, {"t"}, since, std::nullopt}, warn).get_row(0);
    }
    StringList find_due(size_t max_object_count = SIZE_MAX) const {
        const auto objects =
            history::find_due_objects(*store, {}, inventory, {"q", {"t"}, since, max_object_count}, warn);
        return {objects.begin(), objects.end()};
    }
};

TEST_CASE_FIXTURE(CoverageFixture, "a failure follows an earlier success whatever its time is") {
    record_outcome("a", 1);
    seal_segment();
    SUBCASE("clock behind") {
        record_outcome("a", 400, EntryState::failed);
    }
    SUBCASE("clock ahead") {
        record_outcome("a", -400, EntryState::failed);
    }
    CHECK(get_first_row().state == Coverage::State::failed);
    CHECK(find_due() == StringList{"a"});
}

TEST_CASE_FIXTURE(CoverageFixture, "a success with a future time is unverified and due") {
    record_outcome("a", -400);
    CHECK(get_first_row().reason == Coverage::Reason::future_time);
    CHECK(find_due() == StringList{"a"});
    record_outcome("a", 1);
    CHECK(get_first_row().state == Coverage::State::ok);
    CHECK(find_due().empty());
}

TEST_CASE_FIXTURE(CoverageFixture, "due objects are ordered by sequence number across segments") {
    inventory.add_object("c");
    inventory.add_object("b");
    for (const auto& [object, age_days] : {std::pair{"a", 100}, {"b", 300}, {"c", 200}, {"recent", 1}}) {
        record_outcome(object, age_days);
        seal_segment();
    }
    inventory.add_object("new");
    CHECK(find_due() == StringList{"new", "a", "b", "c"});
    CHECK(find_due(2) == StringList{"new", "a"});
}

TEST_CASE_FIXTURE(CoverageFixture, "a rolling audit does not read segments that cannot change its selection") {
    for (const int age_days : {300, 200, 100}) {
        record_outcome("a", age_days);
        seal_segment();
    }
    record_outcome("recent", 1);
    // Reading the oldest segment would now give a warning.
    const boost::filesystem::directory_iterator files(temp_directory.path + "/q/.ctq/log");
    std::set<std::string> sealed_paths;
    for (const auto& file : files) {
        if (file.path().extension() == ".zst") sealed_paths.insert(file.path().string());
    }
    REQUIRE(sealed_paths.size() == 3);
    boost::filesystem::resize_file(*sealed_paths.begin(), 10);
    CHECK(find_due(1) == StringList{"a"});

    for (int i = 0; i < 500; ++i) inventory.add_object(fmt::format("new-{}", i));
    CHECK(find_due(1000).size() == 501);
    CHECK(warnings.empty());
    CHECK(find_due(1) == StringList{"new-0"});
    CHECK(warnings.size() == 1);
}

}  // namespace
}  // namespace ctq::test
