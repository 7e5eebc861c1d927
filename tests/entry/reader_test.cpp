#include <doctest/doctest.h>
#include <rapidcheck.h>

#include "entry/escape.hpp"
#include "entry/model.hpp"

using namespace ctq;

TEST_CASE("EntryReader matches the model on mutated lines") {
    const model::Lines special_tokens{" ",
                                      "\t",
                                      "|",
                                      ",",
                                      "-",
                                      "\"",
                                      "\r",
                                      "\n",
                                      "\xef\xbb\xbf",
                                      "\x7f",
                                      "\xe9",
                                      std::string(1, '\0'),
                                      std::string(61, 'x')};
    const model::Lines base_lines{"ana|1700000000000|a,b|9/1\n", "User|Ticket|Task|Object\r\n", "u||t|o", "|||\n"};
    CHECK(rc::check([&] {
        std::string text;
        for (int line_count = *rc::gen::inRange(1, 20); line_count > 0; --line_count) {
            std::string line = *rc::gen::elementOf(base_lines);
            for (int mutation_count = *rc::gen::resize(100, rc::gen::inRange(0, 3)); mutation_count > 0;
                 --mutation_count) {
                line.insert(*rc::gen::resize(100, rc::gen::inRange<size_t>(0, line.size() + 1)),
                            *rc::gen::elementOf(special_tokens));
            }
            text += line;
        }
        RC_ASSERT(model::read_actual(text) == model::read_expected(text));
    }));
}

TEST_CASE("a line terminator is parsed at every offset around a chunk boundary") {
    const auto make_blank_lines = [](size_t bytes) {
        std::string text(bytes, ' ');
        for (size_t end = bytes; end > 0; end -= std::min<size_t>(end, 5000)) text[end - 1] = '\n';
        return text;
    };
    for (const std::string end : {"\n", "\r\n", "\r"}) {
        for (size_t length = Chunk::capacity - 4; length < Chunk::capacity + 3; ++length) {
            const std::string suffix = std::string(end).append("u|1|t|a").append(end).append("bad").append(end);
            for (const std::string& text :
                 {std::string(length, 'x') + suffix, std::string(2 * length, 'x') + suffix,
                  make_blank_lines(length - 60000) + "u|1|t|" + std::string(59994, 'x') + suffix}) {
                REQUIRE(model::read_actual(text) == model::read_expected(text));
            }
        }
    }
}

TEST_CASE("the maximum line length is 64 KiB") {
    const std::string max_length_line = "u|1|t|" + std::string(max_line_bytes - 6, 'x');
    CHECK(model::read_actual(max_length_line) == model::Lines{"0 " + max_length_line});
    CHECK(model::read_actual(max_length_line + "x") == model::Lines{"0 BAD" + max_length_line + "x"});
}

TEST_CASE("only a ticket field of 13 digits is a submit time") {
    CHECK(Entry("u|1700000000001|t|o").get_submit_time() == Time{1700000000001ms});
    for (const char* line :
         {"u|170000000001|t|o", "u|17000000000001|t|o", "u|-700000000001|t|o", "u|2024-05-01 10|t|o"}) {
        CHECK(!Entry(line).get_submit_time());
    }
}

TEST_CASE("escape_object returns a valid object that unescape_object inverts") {
    CHECK(rc::check([] {
        std::string name;
        for (int token_count = *rc::gen::inRange(1, 6); token_count > 0; --token_count)
            name += *rc::gen::element<std::string>("ctq-escaped:", "%", "%7C", "%25", "|", " ", "-", "\n", "a", "\xe9");
        const std::string line = "u|1|t|" + escape_object(name);
        RC_ASSERT(model::normalize_line(line) == line);
        RC_ASSERT(unescape_object(Entry(line).object()) == name);
    }));
    CHECK(escape_object("50% of a b") == "50% of a b");
    CHECK(unescape_object("ctq-escaped:plain") == "ctq-escaped:plain");
}
