#include "worker/runners/dspace/dspace_output.hpp"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "util/text.hpp"
#include "worker/runners/dspace/entry_results.hpp"

using namespace ctq;
using namespace ctq::worker;

namespace {

using Outcomes = std::vector<std::optional<Outcome>>;

/// Parses `text`, one byte at a time, as the output of task t for `objects`.
std::vector<JobResult> parse_results(const std::string& text, const StringList& objects = {"a", "b"},
                                     const CommandResult& command_result = {}) {
    DspaceOutputParser parser("t", objects);
    for (const char c : text) parser.parse_output({&c, 1});
    const DspaceLaunch launch{parser.finish_parsing(), command_result, {.may_suspend = false}};
    std::vector<JobResult> results;
    results.reserve(launch.output.objects.size());
    for (const DspaceObject& object : launch.output.objects) results.push_back(make_entry_result(launch, object, {}));
    return results;
}

Outcomes parse_outcomes(const std::string& text, const CommandResult& command_result = {}) {
    Outcomes outcomes;
    for (const JobResult& result : parse_results(text, {"a", "b"}, command_result)) outcomes.push_back(result.outcome);
    return outcomes;
}

std::string make_status_line(int code, const std::string& suffix = "", const std::string& handle = "9/1") {
    return fmt::format("Curation task: t performed on: {} with status: {}{}\n", handle, code, suffix);
}

}  // namespace

TEST_CASE("the most severe status of an entry is its outcome") {
    CHECK(parse_outcomes("Curating id: b\n" + make_status_line(1) + make_status_line(-1, "", "9/2") +
                         make_status_line(0, "", "9/3") + "Curating id: a\r\n" + make_status_line(2) +
                         make_status_line(0, "", "9/2")) == Outcomes{Outcome::success, Outcome::error});
}

TEST_CASE("status lines inside a quoted result are ignored") {
    const std::string result_text = ". Result: 'the title is\nCurating id: b\n" + make_status_line(0) + "no more'";
    CHECK(parse_outcomes("Curating id: a\n" + make_status_line(1, result_text)) ==
          Outcomes{Outcome::fail, Outcome::error});
    CHECK(parse_outcomes("Curating id: a\n" + make_status_line(1, ". Result: '" + std::string(300000, 'x') + "'") +
                         "Curating id: b\n" + make_status_line(0)) == Outcomes{Outcome::fail, Outcome::success});
}

TEST_CASE("a result keeps the lines after an inner line that ends with a quote") {
    const std::string status = make_status_line(1, ". Result: 'file 'a'\nsecond line\nfile 'b'\nlast line\n'");
    CHECK(parse_results("Curating id: a\n" + status + "a log line\n", {"a"}).front().output == status);
}

TEST_CASE("a message that a console appender repeats counts once") {
    const std::string status = make_status_line(1, ". Result: 'first line\nsecond line'");
    const JobResult result =
        parse_results("Curating id: a\nINFO @ Curating id: a\n" + status + "INFO @ " + status, {"a"}).front();
    CHECK(result.output == status);
    CHECK(result.item_results.empty());
}

TEST_CASE("a batch has no outcomes unless DSpace exits 0") {
    CHECK(parse_outcomes("Curating id: a\n" + make_status_line(0) + "Curating id: b\n" + make_status_line(0),
                         {.exit_code = 1}) == Outcomes{std::nullopt, std::nullopt});
}

TEST_CASE("an initialization failure is an error, and an unresolved task is a fail") {
    CHECK(parse_outcomes(
              "Curating id: a\nTask: 't' initialization failure: x\nCurating id: b\nTask: 't' does not resolve") ==
          Outcomes{Outcome::error, Outcome::fail});
}

TEST_CASE("failed items of a collection are listed, and a success keeps its output") {
    const std::string failure = make_status_line(1, ". Result: 'virus'", "9/2");
    const std::string success = make_status_line(0, ". Result: 'clean'", "9/3");
    const auto results =
        parse_results("Curating id: a\n" + make_status_line(2) + failure + success + "Curating id: b\n" + success);
    CHECK(results[0].output == failure);
    CHECK(results[0].reason == "1 of 2 items failed: 9/2");
    CHECK(results[0].item_results.size() == 2);
    CHECK(results[1].output == success);
}

TEST_CASE("the status of an object with a misencoded name is not attributed to another") {
    CHECK(parse_outcomes("Curating id: a\n" + make_status_line(0) + "Curating id: ??\n" + make_status_line(1) +
                         "Curating id: b\n" + make_status_line(0)) == Outcomes{Outcome::success, Outcome::success});
    CHECK(parse_results("Curating id: a?\n" + make_status_line(1), {"a\xa0"}).front().outcome == Outcome::fail);
}

TEST_CASE("the reason distinguishes a missing object from a failed task") {
    const auto parse_reason = [](const std::string& object, const std::string& status) {
        return parse_results(fmt::format("Curating id: {}\n{}", object, status), {object}).front().reason;
    };
    CHECK(parse_reason("0b5e", make_status_line(1, "", "0b5e")).contains("found no such object"));
    CHECK(parse_reason("0b5e", make_status_line(1, "", "workflow item: 0b5e")) == "status 1");
    CHECK(parse_reason("0b5e", make_status_line(1)) == "status 1");
    CHECK(parse_reason("9/1", make_status_line(1, ". Result: 'virus'")) == "status 1");
}

TEST_CASE("a rollback discards the successes of items and keeps their failures") {
    const std::string text = "Curating id: a\n" + make_status_line(2) + make_status_line(0, "", "9/2") +
                             make_status_line(1, ". Result: 'virus'", "9/3");
    const JobResult result = parse_results(text, {"a"}, {.exit_code = 1}).front();
    REQUIRE(result.item_results.size() == 1);
    CHECK(result.item_results.front().output.contains("virus"));
}

TEST_CASE("the reason of a crash names the uncaught exception") {
    const std::string text =
        "java.io.IOException: caught\nCurating id: a\nWARN an Exception follows\n"
        "java.lang.OutOfMemoryError: Java heap space\n\tat org.dspace.Exception\njava.io.IOException: on exit\n";
    CHECK(parse_results(text, {"a"}, {.exit_code = 1})
              .front()
              .reason.ends_with("exit 1: java.lang.OutOfMemoryError: Java heap space"));
}
