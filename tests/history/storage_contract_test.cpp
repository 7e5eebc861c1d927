#include "history/events.hpp"
#include "history/reader.hpp"
#include "history/retention.hpp"
#include "history/verification.hpp"
#include "store/contract.hpp"

using namespace ctq;
using namespace ctq::test;
using namespace ctq::history;

namespace {

struct HistoryFixture : StoreFixture {
    std::unique_ptr<HistoryStorage> open_storage() const { return store->open_history("q"); }

    /// Records an event for `object` in a sealed segment of its own.
    void record_segment(const std::string& object, Time time) const {
        store->record_events("q", encode_outcome("t|" + object, time));
        const auto storage = open_storage();
        storage->close_log(storage->load_index().end - 1);
        seal_closed_logs(*storage);
    }

    /// Records one segment for each day, with the objects 0, 1 and so on.
    void record_days(int day_count) const {
        for (int day = 0; day < day_count; ++day) record_segment(std::to_string(day), noon + day * 24h);
    }

    StringList read_objects(Query query = {}) {
        StringList objects;
        Reader reader(*store, "q", std::move(query),
                      [this](const std::string& warning) { warnings.push_back(warning); });
        while (const Event* event = reader.read_next()) objects.emplace_back(event->entry.object());
        return objects;
    }

    /// Replaces a sealed segment with a well-formed one that has an event for "forged".
    void forge_segment(uint64_t number, bool keep_end) const {
        const auto storage = open_storage();
        const SegmentMetadata metadata = read_segment_metadata(storage->read_segment(number).value().bytes);
        SegmentText segment(metadata.start);
        segment.append_commit(encode_outcome("t|forged", noon));
        if (keep_end) segment.end = metadata.end;
        storage->replace_segment(number, seal_segment(segment, metadata.max_time));
    }

    StringList warnings;
};

}  // namespace

TEST_SUITE_BEGIN("contract");

TEST_CASE_FIXTURE(HistoryFixture, "a history is read across its segments, by time and by object") {
    record_days(4);
    store->record_events("q", encode_outcome("t|1", noon + 100h));
    CHECK(read_objects() == StringList{"0", "1", "2", "3", "1"});
    CHECK(read_objects({.since = noon + 24h, .until = noon + 48h}) == StringList{"1", "2"});
    CHECK(read_objects({.objects = {"1"}}) == StringList{"1", "1"});
    CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(HistoryFixture, "both stores compute the same chain as advance_chain") {
    record_days(3);
    ChainPosition expected_head;
    for (int day = 0; day < 3; ++day)
        advance_chain(expected_head, encode_outcome(fmt::format("t|{}", day), noon + day * 24h));
    const VerificationResult result = verify_history(*open_storage());
    CHECK(result.head == expected_head);
    CHECK(result.problems.empty());
}

TEST_CASE_FIXTURE(HistoryFixture, "a replaced segment is reported by a query for another object") {
    record_days(3);
    forge_segment(3, false);
    CHECK(read_objects({.objects = {"1"}}).empty());
    REQUIRE(warnings.size() == 1);
    CHECK(warnings[0].starts_with("segment 3 of the history of 'q' was changed"));
}

TEST_CASE_FIXTURE(HistoryFixture, "verify_history finds a forged segment whose metadata claims the old digest") {
    record_days(3);
    forge_segment(3, true);
    const VerificationResult result = verify_history(*open_storage());
    REQUIRE(result.problems.size() == 1);
    CHECK(result.problems[0].segment == 3);
}

TEST_CASE_FIXTURE(HistoryFixture, "pruning deletes whole segments, and warns a query that reaches before it") {
    record_days(4);
    const uint64_t size_bytes = open_storage()->get_size_bytes();
    prune_history(*open_storage(), noon + 100h, 60h);
    CHECK(open_storage()->get_size_bytes() < size_bytes * 2 / 3);
    CHECK(read_objects({.since = noon + 41h}) == StringList{"2", "3"});
    CHECK(warnings.empty());
    CHECK(read_objects() == StringList{"2", "3"});
    CHECK(warnings.size() == 1);
}

TEST_CASE_FIXTURE(HistoryFixture, "a pruned history still verifies, up to an earlier head") {
    record_days(3);
    const ChainPosition earlier_head = verify_history(*open_storage()).head;
    record_segment("later", noon + 99h);
    prune_history(*open_storage(), noon + 100h, 60h);
    const VerificationResult result = verify_history(*open_storage(), {earlier_head.event_count});
    CHECK(result.problems.empty());
    CHECK(result.anchor.event_count == 2);
    CHECK(std::ranges::contains(result.checkpoints, earlier_head));
}

TEST_CASE_FIXTURE(HistoryFixture, "a history with nothing old enough is not reported as pruned") {
    record_days(2);
    prune_history(*open_storage(), noon + 100h, 200h);
    CHECK(read_objects() == StringList{"0", "1"});
    CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(HistoryFixture, "pruning under a clock that was far ahead hides no later event") {
    record_days(1);
    prune_history(*open_storage(), noon + 10000h, 60h);
    record_segment("later", noon + 1h);
    CHECK(read_objects() == StringList{"later"});
}

TEST_CASE_FIXTURE(HistoryFixture,
                  "a segment from a clock that was far behind neither hides nor prunes its neighbours") {
    record_segment("before", noon);
    record_segment("wrong", noon - 10000h);
    record_segment("after", noon + 1h);
    prune_history(*open_storage(), noon + 2h, 60h);
    CHECK(read_objects({.since = noon - 1h}) == StringList{"before", "after"});
}

TEST_SUITE_END();
