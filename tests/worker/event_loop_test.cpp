#include "worker/event_loop.hpp"

#include <csignal>

#include "support/fixtures.hpp"
#include "worker/runners/command_runner.hpp"

using namespace ctq;
using namespace ctq::worker;

namespace {

/// The real loop on a real directory, with real commands.
struct EventLoopFixture : LoopObserver {
    test::FileStoreFixture directory;
    std::unique_ptr<Store> store = directory.open_store();
    os::File output_file = os::File::create_in_memory();
    os::OutputQueue output{output_file.descriptor(), "output", false};
    os::OutputQueue messages{output_file.descriptor(), "messages", false};
    LoopOptions options{
        .config = {.timings = {.termination_grace = 100ms, .lock_wait_timeout = 100ms}},
        .queues = {"q"},
        .make_runner = [](Task::RunnerKind, const RunnerContext& context) { return make_command_runner(context); },
        .output = &output,
        .messages = &messages};
    StringList outcomes;
    StringList warnings;
    std::function<void()> after_event = [] {};
    /// If this is set, the loop calls it in each iteration, and does not sleep.
    std::function<void()> before_wait;

    void on_event(const std::string& /*queue*/, const Event& event) override {
        outcomes.push_back(fmt::format("{} {}", event.entry.object(), to_string(event.outcome)));
        after_event();
    }
    void on_output(std::string_view /*bytes*/) override {}
    void on_warning(const std::string& message) override { warnings.push_back(message); }
    Duration on_progress(uint64_t /*remaining_count*/, const worker::Scheduler& /*scheduler*/) override {
        if (!before_wait) return 24h;
        before_wait();
        return 0ms;
    }

    void enqueue_requests(const StringList& requests, const std::string& queue = "q") const {
        store->enqueue(queue, test::make_test_payload(requests), std::nullopt);
    }
    LoopSummary run_worker(const std::optional<StringList>& command) {
        options.task_options.command = command;
        const os::SignalReader signals = block_worker_signals();
        return run_event_loop(*store, options, signals, *this);
    }
    LoopSummary run_script(const std::string& script) { return run_worker(StringList{"sh", "-c", script, "sh"}); }
};

}  // namespace

TEST_CASE_FIXTURE(EventLoopFixture, "the loop drains a queue, forwards the output and releases the queue") {
    enqueue_requests({"a", "b", "a"});
    const LoopSummary summary = run_worker(StringList{"echo"});
    CHECK(output_file.read_text() == "a\nb\n");
    CHECK(summary.blocked_reasons.empty());
    CHECK_FALSE(summary.first_error_kind);
    CHECK_FALSE(store->get_queue_state("q").ticket);
}

TEST_CASE_FIXTURE(EventLoopFixture, "the loop runs an entry that is enqueued during the last outcome") {
    enqueue_requests({"first"});
    after_event = [this] {
        if (outcomes.size() == 1) enqueue_requests({"second"});
    };
    run_worker(StringList{"true"});
    CHECK(outcomes == StringList{"first success", "second success"});
}

TEST_CASE_FIXTURE(EventLoopFixture, "the loop exits without waiting for a back-off") {
    enqueue_requests({"a"});
    run_worker(StringList{"false"});
    CHECK(outcomes == StringList{"a error"});
    CHECK(test::list_pending_objects(*store) == StringList{"a"});
}

TEST_CASE_FIXTURE(EventLoopFixture, "the summary reports a ticket, a barrier and a pause") {
    options.queues = {};
    for (const char* queue : {"q", "barred", "paused"}) enqueue_requests({queue}, queue);
    test::reserve_entries(*store, 7, {"q"});
    store->acquire_barrier({"barred"}, {HolderKind::barrier, "ana", store->now()});
    store->set_pause("paused", infinite_future);
    const LoopSummary summary = run_worker(StringList{"true"});
    CHECK(summary.blocked_reasons.size() == 2);
    CHECK(summary.pause_reasons == StringList{"queue 'paused' is paused"});
    CHECK(outcomes.empty());
}

TEST_CASE_FIXTURE(EventLoopFixture, "no command starts if stop_at has passed") {
    enqueue_requests({"a"});
    options.stop_at = os::SteadyClock::now();
    run_worker(StringList{"true"});
    CHECK(outcomes.empty());
}

TEST_CASE_FIXTURE(EventLoopFixture, "after one signal the command finishes and no other starts") {
    enqueue_requests({"a", "b"});
    run_script("kill -TERM $PPID");
    CHECK(outcomes == StringList{"a success"});
    CHECK(options.is_signalled);
}

TEST_CASE_FIXTURE(EventLoopFixture, "a second signal terminates the command without using an attempt") {
    enqueue_requests({"a"});
    run_script("kill -TERM $PPID; kill -INT $PPID; exec sleep 60");
    CHECK(outcomes.empty());
    CHECK(test::list_pending_objects(*store) == StringList{"a"});
}

TEST_CASE_FIXTURE(EventLoopFixture, "a timeout is enforced while the loop is blocked") {
    enqueue_requests({"quick", "slow"});
    options.slot_count = 2;
    options.task_options.overrides["--timeout"] = "500ms";
    const std::string flag_path = directory.temp_directory.path + "/ended";
    after_event = [&] { CHECK(test::wait_until([&] { return directory.temp_directory.has_file("ended"); })); };
    run_script("[ $1 = quick ] || { trap 'touch " + flag_path + "' TERM; sleep 60 & wait; }");
    CHECK(outcomes == StringList{"quick success", "slow error"});
}

TEST_CASE_FIXTURE(EventLoopFixture, "the configuration is reloaded before an unknown task fails") {
    directory.temp_directory.write_file("ctq.toml", "[tasks.one]\ncommand = ['true']\n");
    options.config = load_config(directory.temp_directory.path + "/ctq.toml");
    enqueue_requests({"one|a", "two|a", "three|a"});
    after_event = [this] {
        if (outcomes.size() == 1) directory.temp_directory.write_file("ctq.toml", "[tasks.two]\ncommand = ['true']\n");
    };
    run_worker(std::nullopt);
    CHECK(outcomes == StringList{"a success", "a success", "a fail"});
}

TEST_CASE_FIXTURE(EventLoopFixture, "an entry with an unknown task stays queued while the configuration is invalid") {
    directory.temp_directory.write_file("ctq.toml", "[tasks.one]\ncommand = ['true']\n");
    options.config = load_config(directory.temp_directory.path + "/ctq.toml");
    directory.temp_directory.write_file("ctq.toml", "[tasks.two]\ncomand = ['true']\n", std::ios::app);
    enqueue_requests({"two|a", "one|b"});
    CHECK(run_worker(std::nullopt).first_error_kind == ErrorKind::config);
    CHECK(outcomes == StringList{"b success"});
    CHECK(warnings.size() == 1);
}

TEST_CASE_FIXTURE(EventLoopFixture, "no further command starts once the clock reaches stop_at") {
    enqueue_requests({"a", "b", "c"});
    os::SteadyClock::time_point time;
    options.get_steady_time = [&] { return time; };
    options.stop_at = time + 2h;
    before_wait = [&] { time = options.stop_at; };
    run_worker(StringList{"true"});
    CHECK(outcomes == StringList{"a success"});
}

TEST_CASE_FIXTURE(EventLoopFixture, "the loop waits for a detached barrier until lock_wait_timeout") {
    enqueue_requests({"a"});
    store->acquire_barrier({"a"}, {HolderKind::barrier, "ana", store->now()});
    const os::SteadyClock::time_point start_time;
    os::SteadyClock::time_point time = start_time;
    options.get_steady_time = [&] { return time; };
    options.config.timings.lock_wait_timeout = 1h;
    before_wait = [&] { time += 10min; };
    CHECK(run_worker(StringList{"true"}).blocked_reasons.size() == 1);
    CHECK(time - start_time >= 1h);
    CHECK(time - start_time < 2h);
}

TEST_CASE("OutputSample keeps the start and the end of the output within its size") {
    OutputSample sample(100);
    sample.append("the cause\n");
    CHECK(sample.to_string() == "the cause\n");
    for (int line = 0; line < 50; ++line) sample.append("at some frame\n");
    sample.append("the end\n");
    const std::string text = sample.to_string();
    CHECK(text.starts_with("the cause\n"));
    CHECK(text.ends_with("the end\n"));
    CHECK(text.size() == 100);
    CHECK(text.contains("718 bytes in all"));
}
