#include "worker/runners/persistent_pool.hpp"

#include <doctest/doctest.h>

using namespace ctq;
using namespace ctq::worker;

namespace {

/// What a `RecordingTransport` was asked to do, and what it reports.
struct TransportState {
    std::string sent_requests;
    bool is_running = true;
    bool is_input_consumed = true;
    bool is_input_closed = false;
    bool is_stop_requested = false;
};

/// A stand-in that starts no process.
class RecordingTransport final : public PersistentTransport {
public:
    explicit RecordingTransport(TransportState& state) : state_(state) {}

    void begin_run(worker::Run& /*run*/) override {}
    void send_requests(std::string_view request_lines, Duration /*timeout*/) override {
        state_.sent_requests += request_lines;
    }
    void end_run() override {}
    bool is_running() const override { return state_.is_running; }
    bool is_input_consumed() const override { return state_.is_input_consumed; }
    bool has_program_changed() override { return false; }
    void close_input(std::optional<Duration> /*timeout*/) override { state_.is_input_closed = true; }
    void request_stop() override { state_.is_stop_requested = true; }

private:
    TransportState& state_;
};

struct PersistentPoolFixture : Clock {
    using State = PersistentProcess::State;

    Task task;
    CompletionQueue completions{*this};
    StringList warnings;
    TransportState transport;
    std::list<worker::Run> runs;
    PersistentPool pool{[this](const std::string& warning) { warnings.push_back(warning); }, ignore, 1};

    PreciseTime get_precise_time() override { return {}; }

    worker::Run& make_run(const std::string& queue = "q") {
        return runs.emplace_back(worker::Run{
            .queue = queue, .task = &task, .jobs = {Job(Entry("u|1|t|a"), {}, 0)}, .completion_queue = &completions});
    }

    PersistentProcess& start_idle_process() {
        return pool.start_process(make_run(),
                                  [&](PersistentProcess&) { return std::make_unique<RecordingTransport>(transport); });
    }

    PersistentProcess& start_busy_process() {
        PersistentProcess& process = start_idle_process();
        process.start_run(runs.back());
        return process;
    }

    JobResult pop_result() { return completions.pop().value().results.at(0); }
};

}  // namespace

TEST_CASE_FIXTURE(PersistentPoolFixture, "an answer split across reads completes the request") {
    PersistentProcess& process = start_busy_process();
    CHECK(transport.sent_requests == "a\n");
    process.on_stderr("log line\n");
    process.on_stdout("2 bad");
    CHECK(process.state() == State::busy);
    process.on_stdout(" sum\r\n");
    CHECK(process.state() == State::idle);
    const JobResult result = pop_result();
    CHECK(result.outcome == Outcome::error);
    CHECK(result.reason == "exit 2: bad sum");
    CHECK(result.output == "log line\n");
}

TEST_CASE_FIXTURE(PersistentPoolFixture, "a protocol error stops the process and fails the request at its exit") {
    PersistentProcess& process = start_busy_process();
    SUBCASE("no exit code") {
        process.on_stdout("hello\n");
    }
    SUBCASE("an exit code above 255") {
        process.on_stdout("256\n");
    }
    SUBCASE("two answers") {
        process.on_stdout("0\n0\n");
    }
    SUBCASE("an answer before the request was read") {
        transport.is_input_consumed = false;
        process.on_stdout("0\n");
    }
    CHECK(process.state() == State::failed);
    CHECK(transport.is_stop_requested);
    CHECK_FALSE(completions.pop().has_value());
    pool.remove_process(process, {.is_stopped = true});
    CHECK(pop_result().outcome == Outcome::error);
}

TEST_CASE_FIXTURE(PersistentPoolFixture, "output without a request is a protocol error") {
    PersistentProcess& process = start_idle_process();
    process.on_stdout("0\n");
    CHECK(process.state() == State::failed);
    CHECK(pool.find_process(make_run()) == nullptr);
}

TEST_CASE_FIXTURE(PersistentPoolFixture, "three exits with an unread request cost no attempt and begin the back-off") {
    for (int exit_count = 0; exit_count < 3; ++exit_count) {
        CHECK(warnings.empty());
        pool.remove_process(start_busy_process(), {.exit_code = 1, .is_input_consumed = false});
        CHECK_FALSE(pop_result().outcome.has_value());
    }
    REQUIRE(warnings.size() == 1);
    CHECK(warnings.front().contains("read no object (exit 1)"));
}

TEST_CASE_FIXTURE(PersistentPoolFixture, "find_process returns only a running process of the same queue") {
    const PersistentProcess& process = start_idle_process();
    CHECK(pool.find_process(make_run()) == &process);
    CHECK(pool.find_process(make_run("other")) == nullptr);
    transport.is_running = false;
    CHECK(pool.find_process(make_run()) == nullptr);
}

TEST_CASE_FIXTURE(PersistentPoolFixture, "poll_timers closes the oldest idle process beyond the limit") {
    PersistentProcess& older_process = start_busy_process();
    PersistentProcess& newer_process = start_busy_process();
    older_process.on_stdout("0\n");
    newer_process.on_stdout("0\n");
    pool.poll_timers(Time());
    CHECK(older_process.state() == State::closing);
    CHECK(newer_process.state() == State::idle);
}

TEST_CASE_FIXTURE(PersistentPoolFixture, "shutdown closes a busy process only after its answer") {
    PersistentProcess& process = start_busy_process();
    pool.begin_shutdown();
    pool.poll_timers(Time());
    CHECK_FALSE(transport.is_input_closed);
    process.on_stdout("0\n");
    pool.poll_timers(Time());
    CHECK(transport.is_input_closed);
}

TEST_CASE("a named answer must name exactly the requested object") {
    using enum PersistentAnswer::Kind;
    CHECK(parse_persistent_answer("0\ta b", "a b").value().kind == names_request);
    CHECK(parse_persistent_answer("1\ta\tb\tbad\tsum\r", "a\tb").value().message == "bad\tsum");
    CHECK(parse_persistent_answer("0\tab", "a").value().kind == names_other_object);
    CHECK(parse_persistent_answer("0\t", "a").value().kind == names_other_object);
    CHECK(parse_persistent_answer("0 see\ta", "a").value().kind == unnamed);
}

TEST_CASE_FIXTURE(PersistentPoolFixture, "a surplus answer retracts earlier answers and costs the request no attempt") {
    PersistentProcess& process = start_busy_process();
    process.on_stdout("0 warnings\n");
    CHECK(pop_result().outcome == Outcome::success);
    process.start_run(make_run());
    process.on_stdout("0\n1\n");
    pool.remove_process(process, {.is_stopped = true});
    CHECK_FALSE(pop_result().outcome.has_value());
    CHECK(completions.take_retractions().at(0).answers.size() == 1);
}
