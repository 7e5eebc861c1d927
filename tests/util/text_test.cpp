#include "util/text.hpp"

#include <doctest/doctest.h>
#include <rapidcheck.h>

#include <set>

#include "util/bitmap.hpp"
#include "util/duration.hpp"
#include "util/record.hpp"

using namespace ctq;

TEST_CASE("durations and timestamps are parsed and formatted") {
    CHECK(parse_duration("500ms") == 500ms);
    CHECK(parse_duration("1h30m") == 90min);
    CHECK(parse_duration("7d") == 168h);
    CHECK(parse_duration("4y") == 1461 * 24h);
    for (const char* text : {"", "5", "s", "-1s", "1.5h", "1 h", "99999999999999999999d", "40000d", "101y"})
        CHECK_FALSE(parse_duration(text));
    CHECK(format_duration(47h) == "47 hours");
    CHECK(format_duration(6h - 1s) == "6 hours");
    CHECK(format_duration(72h) == "3 days");
    CHECK(format_timestamp(Time{1700000000001ms}) == "2023-11-14T22:13:20.001Z");
    CHECK(format_timestamp(epoch) == "1970-01-01T00:00:00.000Z");
    CHECK(format_timestamp(infinite_future) == "9999-12-31T23:59:59.999Z");
}

TEST_CASE("control characters are escaped for a terminal") {
    CHECK(escape_control_characters("a\x1b[2J\r\xc2\x9b\xe9 é\n") == "a\\x1b[2J\\x0d\\xc2\\x9b\\xe9 é\n");
    CHECK(quote("a\nb") == "'a\\nb'");
    CHECK(get_display_width("é漢") == 3);
}

TEST_CASE("a record round-trips any string, and its checksum detects a flipped bit") {
    CHECK(rc::check([](const std::string& text, int64_t number) {
        std::string line = encode_record(text, number);
        RecordReader record(line);
        RC_ASSERT(record.read_text() == text);
        RC_ASSERT(record.read_number<int64_t>() == number);
        RC_ASSERT(line.find('\n') == line.size() - 1);
        line[*rc::gen::inRange<size_t>(0, line.size())] ^= 1;
        RC_ASSERT_THROWS_AS(RecordReader{line}, CorruptionError);
    }));
}

TEST_CASE("a bitmap round-trips through its run-length encoding") {
    CHECK(rc::check([](const std::vector<std::pair<uint8_t, uint8_t>>& ranges) {
        Bitmap set;
        std::set<uint64_t> expected;
        for (const auto& [start, length] : ranges) {
            const uint64_t begin = uint64_t{start} * 30;
            set.insert(begin, begin + length);
            for (uint64_t number = begin; number < begin + length; ++number) expected.insert(number);
        }
        std::vector<uint64_t> read;
        for (const auto [begin, end] : parse_run_lengths(set.encode_run_lengths(), 8000)) {
            for (uint64_t number = begin; number < end; ++number) read.push_back(number);
        }
        RC_ASSERT(read == std::vector(expected.begin(), expected.end()));
        RC_ASSERT(set.size() == expected.size());
        RC_ASSERT(encode_run_lengths(read) == set.encode_run_lengths());
    }));
}

TEST_CASE("only a name within the maximum edit distance is suggested") {
    const StringList keys{"batch", "command", "timeout", "vscan"};
    CHECK(format_suggestion("env", keys) == "");
    CHECK(format_suggestion("cwd", keys) == "");
    CHECK(find_closest_name("vscna", keys) == "vscan");
    CHECK(find_closest_name("TimeOut", keys) == "timeout");
    CHECK(format_suggestion("comm", keys) == "; did you mean 'command'?");
    CHECK_FALSE(find_closest_name("batch", keys));
}

TEST_CASE("sizes are parsed and formatted") {
    CHECK(parse_size("4096") == 4096);
    CHECK(parse_size("4 KiB") == 4096);
    CHECK_FALSE(parse_size("-1k"));
    CHECK(format_size(1536) == "1.5 KiB");
}
