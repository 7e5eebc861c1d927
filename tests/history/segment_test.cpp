#include <doctest/doctest.h>

#include "history/events.hpp"
#include "history/failed_list.hpp"
#include "history/sealed_segment.hpp"
#include "util/duration.hpp"
#include "util/hash.hpp"
#include "util/lines.hpp"
#include "util/sha256.hpp"

using namespace ctq;
using namespace ctq::test;
using namespace ctq::history;

TEST_CASE("compute_sha256 gives the digest of the FIPS 180 example") {
    CHECK(format_digest(compute_sha256({"a", "bc"})) ==
          "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST_CASE("a decoded event has every field that was encoded") {
    Event event = make_outcome(Entry("u\tx|1|a,b|o\\1"), noon);
    event.task = "b";
    event.output = "one\n\ttwo\\";
    event.comment = "restored";
    event.host = "node";
    event.program = "sha256sum";
    event.command_digest = "00ff";
    event.run_id = UINT64_MAX;
    event.started_at = noon + 5s;
    event.due_at = noon + 1h;
    event.kill_request_id = 9;
    event.cancel_sequence = 3;
    event.detail = EventDetail::undo;
    event.sequence = 8;
    std::string events;
    EventEncoder(events).append_event(event);
    EventDecoder decoder;
    decoder.reset(events, 7);
    REQUIRE(decoder.read_next_event());
    std::string expected_record;
    std::string actual_record;
    append_event_record(expected_record, event);
    append_event_record(actual_record, *decoder.get_event());
    CHECK(actual_record == expected_record);
    CHECK(decoder.get_event()->started_at == noon + 5s);
    CHECK_FALSE(decoder.read_next_event());
}

TEST_CASE("a batch shares one header, and a duplicate refers to its original") {
    std::string events;
    EventEncoder encoder(events);
    encoder.append_event(make_outcome(Entry("u|1|t|a"), noon, EntryState::failed));
    encoder.append_event(make_outcome(Entry("u|1|other|b"), noon, EntryState::failed));
    encoder.append_duplicate("v|2|t|a", 2);
    CHECK(std::ranges::count(events, '\n') == 4);
    CHECK(count_events(events) == 3);
    EventDecoder decoder;
    decoder.reset(events, 10);
    for (int i = 0; i < 3; ++i) REQUIRE(decoder.read_next_event());
    const Event& duplicate = *decoder.get_event();
    CHECK(duplicate.outcome == Outcome::duplicate);
    CHECK(duplicate.entry.line() == "v|2|t|a");
    CHECK(duplicate.sequence == 13);
    CHECK(duplicate.original_sequence == 11);
    CHECK(duplicate.original_state == EntryState::failed);
    CHECK_FALSE(duplicate.has_run());
}

TEST_CASE("a sealed segment has the text, statistics and objects of its log") {
    SegmentText segment;
    for (int n = 0; n < 5000; ++n) segment.append_commit(encode_outcome(fmt::format("t|{}", n), noon + n * 1min));
    const std::string sealed_segment = seal_segment(segment, epoch);
    const SegmentMetadata metadata = read_segment_metadata(sealed_segment);
    CHECK(metadata.end == segment.end);
    CHECK(metadata.stats.sum_counts().finished == 5000);
    CHECK(metadata.stats.days.size() == 4);
    CHECK(metadata.stats.sum_counts().times.get_percentile(95) == 1500us);
    CHECK(unseal_segment(sealed_segment).text == segment.text);

    const auto count_matches = [&](int first, int end) {
        return std::ranges::count_if(std::views::iota(first, end), [&](int n) {
            const uint64_t hash = hash_bytes(std::to_string(n));
            return may_contain(sealed_segment, {&hash, 1});
        });
    };
    CHECK(count_matches(0, 5000) == 5000);
    CHECK(count_matches(5000, 10000) < 25);
}

TEST_CASE("changing any byte of a sealed segment is detected or changes nothing") {
    SegmentText segment;
    segment.append_commit(encode_outcome("t|a", noon));
    const std::string sealed_segment = seal_segment(segment, epoch);
    for (size_t offset = 0; offset < sealed_segment.size(); ++offset) {
        std::string changed_segment = sealed_segment;
        changed_segment[offset] = static_cast<char>(changed_segment[offset] ^ 4);
        try {
            const SegmentText changed_text = unseal_segment(changed_segment);
            CHECK(changed_text.text == segment.text);
            CHECK(changed_text.end == segment.end);
        } catch (const CorruptionError&) {
            continue;
        }
    }
}

TEST_CASE("changing or cutting a log before the head is detected at every byte") {
    std::string log = make_log_header({});
    const size_t header_bytes = log.size();
    HistoryHead head;
    for (const char* request : {"t|a", "t|b"}) {
        const std::string events = encode_outcome(request, noon);
        log += events + make_commit_line(events);
        advance_chain(head.position, events);
    }
    head.offset = log.size();
    CHECK(decode_log(log, head.offset, head).matches_head);
    for (size_t offset = header_bytes; offset < log.size(); ++offset) {
        CAPTURE(offset);
        CHECK_FALSE(decode_log(log.substr(0, offset), head.offset, head).matches_head);
        std::string changed_log = log;
        changed_log[offset] = '\0';
        CHECK(decode_log(changed_log, head.offset, head).segment.has_corruption);
    }
}

TEST_CASE("a torn commit after the head is ignored at every length") {
    const std::string events = encode_outcome("t|a", noon);
    const std::string commit = events + make_commit_line(events);
    const std::string header = make_log_header({});
    for (size_t length = 0; length < commit.size(); ++length) {
        CAPTURE(length);
        const DecodedLog decoded = decode_log(header + commit.substr(0, length), 0, HistoryHead());
        CHECK(decoded.matches_head);
        CHECK(decoded.valid_bytes == header.size());
        CHECK_FALSE(decoded.segment.has_corruption);
    }
}

TEST_CASE("the statistics of two parts add up to those of the whole") {
    SegmentStats whole;
    std::array<SegmentStats, 2> parts;
    for (int n = 0; n < 100; ++n) {
        Event event = make_outcome(Entry("u|1|t|a"), noon + n * 1s + (n >= 20 ? 1h : 0h));
        event.run_time = (n + 1) * 1ms;
        whole.add_events(event);
        parts.at(static_cast<size_t>(n / 50)).add_events(event);
    }
    SegmentStats sum = SegmentStats::decode_records(parts[0].encode());
    sum.add_stats(parts[1]);
    CHECK(sum.encode() == whole.encode());
    CHECK(sum.busy_period.entry_count == 80);
    CHECK(sum.sum_counts().times.get_percentile(50) == 50ms);
}

TEST_CASE("FailedListWriter reads a rewritten list again from its start") {
    FailedListWriter writer;
    std::string stored_list;
    append_event_record(stored_list, make_outcome(Entry("u|1|t|a"), noon, EntryState::failed));
    const auto affects_list = [&](const std::string& request) {
        const auto read_list = [&](uint64_t offset) {
            return make_string_source(std::string_view(stored_list).substr(std::min(offset, stored_list.size())));
        };
        return !writer.select_records({encode_outcome(request, noon)}, {}, read_list).empty();
    };
    CHECK(affects_list("t|a"));
    CHECK_FALSE(affects_list("u|a"));
    stored_list.clear();
    append_event_record(stored_list, make_outcome(Entry("u|1|t|b"), noon, EntryState::failed));
    CHECK_FALSE(affects_list("t|a"));
    CHECK(affects_list("t|b"));
    CHECK(affects_list("removeaip|b"));
}

TEST_CASE("parse_time_spec reads ISO 8601 dates and times") {
    const auto format_range = [](std::string_view text) {
        const auto spec = parse_time_spec(text);
        return spec ? format_timestamp(spec->get_start_time(noon)) + " " + format_timestamp(spec->get_end_time(noon))
                    : spec.error();
    };
    CHECK(format_range("1w") == "2026-02-22T12:00:00.000Z 2026-02-22T12:00:00.000Z");
    CHECK(format_range("2024-02-29") == "2024-02-29T00:00:00.000Z 2024-02-29T23:59:59.999Z");
    CHECK(format_range("2026-01-01 00:30+01:00") == "2025-12-31T23:30:00.000Z 2025-12-31T23:30:59.999Z");
    CHECK(format_range("2026-01-01T10:00:05.123456-0230") == "2026-01-01T12:30:05.123Z 2026-01-01T12:30:05.123Z");
    CHECK(format_range("2026-02-29").starts_with("there is no such date"));
    CHECK(format_range("2026-01-01T24:00").starts_with("there is no such time of day"));
    for (const char* text : {"", "01/02/2026", "2026-1-1", "2026-01-01T", "2026-01-01x", "7"})
        CHECK(format_range(text).starts_with("expected"));
}
