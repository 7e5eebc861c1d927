#include "cli/options.hpp"

#include "support/fixtures.hpp"

using namespace ctq;
using namespace ctq::cli;

namespace {

struct OptionsFixture {
    Options options;
    bool json = false;
    bool csv = false;
    std::optional<std::string> user, directory, column;
    std::optional<int64_t> limit;
    std::optional<Duration> wait;
    StringList tasks;

    OptionsFixture() {
        const auto& json_option = options.add_flag("--json", json, "");
        options.add_flag("--csv", csv, "").exclude_option(json_option);
        options.add_string("--user", "U", user, "");
        const auto& directory_option = options.add_nonempty_string("-d,--dir", "DIR", directory, "");
        options.add_string("--column", "NAME", column, "").require_option(directory_option);
        options.add_integer("--limit", "N", limit, -5, 10, "");
        options.add_duration("--wait", wait, "");
        options.add_string_list("--task", "T", tasks, "");
    }

    std::string get_parse_error(const StringList& arguments) const {
        const auto error = test::catch_error([&] { options.parse(arguments); });
        CHECK(error.value().kind() == ErrorKind::usage);
        return error.value().what();
    }
};

}  // namespace

TEST_CASE_FIXTURE(OptionsFixture, "parse accepts --name=value and --name value between operands") {
    CHECK(options.parse({"q", "--limit=3", "a", "-d", "x", "--json", "-", "--wait", "1m30s"}) ==
          StringList{"q", "a", "-"});
    CHECK(json);
    CHECK(limit == 3);
    CHECK(directory == "x");
    CHECK(wait == 90s);
}

TEST_CASE_FIXTURE(OptionsFixture, "parse does not interpret brackets or dashes in a value") {
    options.parse({"--task", "[a,b]", "--task={}", "--task=--json", "--task", "[[x]]", "--user", "-x"});
    CHECK(tasks == StringList{"[a,b]", "{}", "--json", "[[x]]"});
    CHECK(user == "-x");
    CHECK_FALSE(json);
}

TEST_CASE_FIXTURE(OptionsFixture, "parse does not consume the argument after an empty value") {
    CHECK(options.parse({"--user=", "a", "--task=", "--json"}) == StringList{"a"});
    CHECK(user == "");
    CHECK(tasks == StringList{""});
    CHECK(json);
    for (const char* empty_option : {"--dir=", "--limit=", "--wait=", "--json="})
        CHECK(get_parse_error({empty_option, "5"}).contains("--"));
}

TEST_CASE_FIXTURE(OptionsFixture, "parse rejects an option in place of a missing value") {
    CHECK(get_parse_error({"--task", "--json"}).contains("--task=--json"));
    CHECK(get_parse_error({"--user", "-d", "x"}).contains("has no value"));
    CHECK(get_parse_error({"--user"}).contains("--user"));
}

TEST_CASE_FIXTURE(OptionsFixture, "parse requires decimal integers in range and durations with a unit") {
    options.parse({"--limit", "010"});
    CHECK(limit == 10);
    CHECK(get_parse_error({"--limit", "11"}).contains("not in range"));
    CHECK(get_parse_error({"--limit", "0x1"}).contains("expected an integer"));
    CHECK(get_parse_error({"--wait", "5"}).contains("90s"));
}

TEST_CASE_FIXTURE(OptionsFixture, "parse enforces required and excluded options") {
    CHECK(get_parse_error({"--csv", "--json"}).contains("excludes"));
    CHECK(get_parse_error({"--column", "id"}).contains("--column requires --dir"));
}

TEST_CASE_FIXTURE(OptionsFixture, "parse rejects a repeated option with a different value") {
    options.parse({"--user", "a", "--user", "a"});
    CHECK(get_parse_error({"--user", "b"}) == "--user is given twice");
}

TEST_CASE_FIXTURE(OptionsFixture, "parse suggests a similar name for an unknown option") {
    CHECK(get_parse_error({"--limt", "1"}) == "unknown option '--limt'; did you mean '--limit'?");
    CHECK(get_parse_error({"--verbose"}) == "unknown option '--verbose'");
}

TEST_CASE_FIXTURE(OptionsFixture, "parse with stop_at_operand returns the arguments from the first operand on") {
    CHECK(options.parse({"-d", "x", "peek", "--other"}, true) == StringList{"peek", "--other"});
}
