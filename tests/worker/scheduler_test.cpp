#include "worker/scheduler.hpp"

#include <deque>

#include "queue/job_index.hpp"
#include "support/fixtures.hpp"
#include "worker/attempts.hpp"

using namespace ctq;
using namespace ctq::worker;

namespace {

/// A stand-in for a store's consumer: the real job index, with nothing persisted.
class MemoryConsumer final : public QueueConsumer {
public:
    MemoryConsumer(const StringList& lines, const Time& now) : now_(now) {
        std::vector<ScannedEntry> block;
        for (const std::string& line : lines) block.push_back({Entry(line)});
        job_index_.add_entries(block);
    }

    void mark_changed() override {}
    void skip_backoffs() override {}
    void set_filter_rules(const FilterRules& /*rules*/) override {}
    bool is_paused() override { return false; }
    bool has_open_files() const override { return false; }
    Claim claim_jobs(const FreeSlotCounter& count_free_slots) override {
        return {job_index_.claim_jobs(count_free_slots, now_)};
    }
    void save_progress(std::span<const Job> jobs) override {
        if (jobs.front().entry().object() == "unsaveable") throw_error(ErrorKind::io, "no space left on device");
    }
    void mark_started(std::span<const Job> jobs) override {
        for (const Job& job : jobs) job_index_.mark_started(job.id);
    }
    void complete_jobs(std::span<const Job> acknowledged, std::span<const Job> requeued,
                       const EncodedEvents& /*events*/) override {
        for (const Job& job : acknowledged) {
            if (can_finish_duplicates(job)) job_index_.remove_duplicates(job.id);
            job_index_.finish_job(job.id);
        }
        for (const Job& job : requeued) job_index_.requeue_job(job.id, job.state);
    }
    WaitStatus poll_timers() override { return {.next_claim_at = job_index_.get_next_due_time()}; }
    bool flush() override { return true; }
    bool close() override { return true; }

private:
    const Time& now_;
    JobIndex job_index_{FilterRules()};
};

/// A scheduler with two slots. The fixture is also a stand-in for the clock, which advances only when a test changes
/// `time`, and for the runner, whose runs last until a test completes them.
struct SchedulerFixture : Runner, Clock {
    Time time{1h};
    std::shared_ptr<ConfigGeneration> generation = std::make_shared<ConfigGeneration>(
        ConfigGeneration{{{}, Task()}, [this](const Task&) -> Runner& { return *this; }});
    Task& task = generation->tasks.fallback_task.value();
    size_t process_limit = SIZE_MAX;
    bool is_lease_valid = true;
    StringList events;
    StringList warnings;
    WarningHandler warn = [this](const std::string& message) { warnings.push_back(message); };
    /// Oldest first.
    std::deque<Run*> active_runs;

    std::map<std::string, StringList> lines_by_queue;
    test::FileStoreFixture directory;
    std::unique_ptr<Store> store = directory.open_store();
    SlotSemaphore slots{*store, make_process_holder(HolderKind::worker, time)};
    QueueSet queues{
        [this](const std::string& name) { return std::make_unique<MemoryConsumer>(lines_by_queue[name], time); },
        std::nullopt};
    CompletionQueue completions{*this};
    Scheduler scheduler{{.queues = queues,
                         .slots = slots,
                         .shared_state = store->get_shared_state(),
                         .completions = completions,
                         .clock = *this,
                         .on_event =
                             [this](const std::string&, const Event& event) {
                                 events.emplace_back(event.entry_state == EntryState::failed ? "failed" : "other");
                             },
                         .warn = warn,
                         .is_lease_valid = [this] { return is_lease_valid; }},
                        ConcurrencyLimiter(2, 1000, warn),
                        1};

    SchedulerFixture() { scheduler.set_generation(generation); }

    PreciseTime get_precise_time() override { return time; }
    size_t assign_run(Run& run) override { return run.jobs.size(); }
    void start_run(Run& run) override {
        if (active_runs.size() >= process_limit) throw Error(ErrorKind::io, "no more processes", EAGAIN);
        run.is_started = true;
        active_runs.push_back(&run);
    }

    void add_queue(const std::string& queue, int64_t priority, const StringList& lines) {
        lines_by_queue[queue] = lines;
        queues.mark_queue_changed(queue, [&](const std::string&) { return QueueSet::Settings{priority}; });
    }
    /// Drains the completion queue and fills the slots. Returns the task and the objects of each active run.
    StringList dispatch_work() {
        // With an expired lease, every claim is requeued and found again, so the number of claims needs a limit.
        for (int claim_count = 0; claim_count < 64; ++claim_count) {
            while (auto completion = completions.pop()) {
                if (auto work = scheduler.finish_run(std::move(*completion))) scheduler.start_work(std::move(*work));
            }
            auto work = scheduler.find_work();
            if (!work) break;
            scheduler.start_work(std::move(*work));
        }
        StringList descriptions;
        for (const Run* run : active_runs)
            descriptions.push_back(std::string(run->jobs.front().task()) + " " +
                                   format_shell_command(test::get_job_objects(run->jobs)));
        return descriptions;
    }
    /// Completes the oldest run with `result`, and returns the result of `dispatch_work`.
    StringList complete_run(const JobResult& result) {
        active_runs.front()->complete({result});
        active_runs.pop_front();
        return dispatch_work();
    }
    StringList complete_run(std::optional<Outcome> outcome) { return complete_run(JobResult{outcome}); }
    StringList exit_command(int exit_code) { return complete_run(make_job_result(*active_runs.front(), {exit_code})); }
    Time get_next_claim_time() { return queues.poll_timers(time, true).next_claim_at; }
};

}  // namespace

TEST_CASE_FIXTURE(SchedulerFixture, "start_work starts nothing while the lease is expired") {
    add_queue("q", 0, {"u|1|t|a"});
    is_lease_valid = false;
    CHECK(dispatch_work().empty());
    is_lease_valid = true;
    CHECK(dispatch_work() == StringList{"t a"});
    CHECK(events.empty());
}

TEST_CASE_FIXTURE(SchedulerFixture, "find_work prefers a higher priority, and a task list keeps its slot") {
    add_queue("low", 0, {"u|1|t|x"});
    add_queue("high", 1, {"u|1|one,two|a", "u|1|t|a", "u|1|t|b"});
    CHECK(dispatch_work() == StringList{"one a", "t b"});
    CHECK(complete_run(Outcome::skip) == StringList{"t b", "two a"});
    CHECK(complete_run(Outcome::success) == StringList{"two a", "t x"});
    CHECK(complete_run(Outcome::fail) == StringList{"t x", "t a"});
}

TEST_CASE_FIXTURE(SchedulerFixture, "the back-off quadruples with each error, and the last attempt fails the entry") {
    add_queue("q", 0, {"u|1|t|a", "u|1|next|a"});
    dispatch_work();
    for (const Duration backoff : {1min, 4min, 16min, 64min}) {
        CHECK(complete_run(Outcome::error).empty());
        CHECK(std::chrono::abs(get_next_claim_time() - time - backoff) <= backoff / 10);
        time = get_next_claim_time() - 1ms;
        CHECK(dispatch_work().empty());
        time += 1ms;
        CHECK(dispatch_work() == StringList{"t a"});
    }
    CHECK(complete_run(Outcome::error) == StringList{"next a"});
    CHECK(events == StringList{"other", "other", "other", "other", "failed"});
}

TEST_CASE_FIXTURE(SchedulerFixture, "a deferred job and a job without an outcome use no attempt") {
    task.max_attempts = 2;
    add_queue("q", 0, {"u|1|t|a"});
    dispatch_work();
    for (int iteration = 0; iteration < 5; ++iteration) {
        CHECK(complete_run(std::nullopt) == StringList{"t a"});
        complete_run(Outcome::later);
        time = get_next_claim_time();
        dispatch_work();
    }
    complete_run(Outcome::error);
    CHECK(events == StringList(6, "other"));
}

TEST_CASE_FIXTURE(SchedulerFixture, "a batch has one task, and one entry for each object") {
    task.max_batch_size = 3;
    add_queue("q", 0, {"u|1|t|a", "u|1|u|a", "u|1|u|b", "u|1|t|c", "u|1|t|d", "u|1|t|e"});
    CHECK(dispatch_work() == StringList{"t a c d", "u b"});
    scheduler.stop_starting_runs();
    CHECK(complete_run(Outcome::success) == StringList{"u b"});
}

TEST_CASE_FIXTURE(SchedulerFixture, "queues of equal priority are served round robin") {
    add_queue("q", 0, {"u|1|t|a", "u|1|t|b", "u|1|t|c"});
    add_queue("r", 0, {"u|1|t|x"});
    CHECK(dispatch_work() == StringList{"t a", "t b"});
    time += 1s;
    CHECK(complete_run(Outcome::success) == StringList{"t b", "t x"});
}

TEST_CASE_FIXTURE(SchedulerFixture, "busy queues get equal shares regardless of the number of idle queues") {
    for (const std::string name : {"a", "b"}) {
        StringList lines;
        for (int number = 0; number < 100; ++number) lines.push_back(fmt::format("u|1|{}|{}{}", name, name, number));
        add_queue(name, 0, lines);
        for (int idle_index = 0; idle_index < 30 && name == "a"; ++idle_index)
            add_queue(fmt::format("idle{}", idle_index), 0, {});
    }
    dispatch_work();
    int first_queue_start_count = 0;
    for (int iteration = 0; iteration < 100; ++iteration, time += 100ms)
        first_queue_start_count += complete_run(Outcome::success).back().starts_with("a") ? 1 : 0;
    CHECK(std::abs(first_queue_start_count - 50) <= 5);
}

TEST_CASE_FIXTURE(SchedulerFixture, "retries without a back-off do not starve other entries") {
    task.max_attempts = 1000;
    task.backoff = 0s;
    add_queue("q", 1, {"u|1|t|a", "u|1|t|b", "u|1|t|c"});
    add_queue("low", 0, {"u|1|t|x"});
    std::map<std::string, int> start_counts;
    dispatch_work();
    for (int iteration = 0; iteration < 100; ++iteration) ++start_counts[complete_run(Outcome::error).back()];
    for (const char* name : {"t a", "t b", "t c", "t x"}) CHECK(start_counts[name] >= 10);
}

TEST_CASE_FIXTURE(SchedulerFixture, "a failed batch is halved until the failing entry runs alone") {
    task.max_batch_size = 4;
    task.max_attempts = 1;
    add_queue("q", 0, {"u|1|t|a", "u|1|t|b", "u|1|t|c", "u|1|t|d"});
    CHECK(dispatch_work() == StringList{"t a b c d"});
    CHECK(exit_command(1) == StringList{"t a b", "t c d"});
    CHECK(exit_command(0) == StringList{"t c d"});
    CHECK(exit_command(1) == StringList{"t c", "t d"});
    exit_command(1);
    exit_command(0);
    CHECK(events == StringList{"other", "other", "failed", "other"});
}

TEST_CASE_FIXTURE(SchedulerFixture, "a process shortage uses no attempt, and causes one warning") {
    task.max_attempts = 1;
    process_limit = 0;
    add_queue("q", 0, {"u|1|t|a", "u|1|t|b"});
    CHECK(dispatch_work().empty());
    process_limit = 1;
    time += 1s;
    CHECK(dispatch_work() == StringList{"t a"});
    time += 1h;
    CHECK(complete_run(Outcome::success) == StringList{"t b"});
    CHECK(events == StringList{"other"});
    CHECK(warnings.size() == 1);
}

TEST_CASE_FIXTURE(SchedulerFixture, "an error in one queue does not block other queues") {
    add_queue("q", 1, {"u|1|t|unsaveable", "u|1|t|a"});
    add_queue("r", 0, {"u|1|t|x"});
    CHECK(dispatch_work() == StringList{"t x"});
    const WaitStatus status = queues.poll_timers(time, true);
    CHECK(status.blockers.size() == 1);
    CHECK(status.blockers.at(0).queue == "q");
    CHECK(status.blockers.at(0).error.value().kind() == ErrorKind::io);
}

TEST_CASE_FIXTURE(SchedulerFixture, "a full slot pool does not block other tasks, and slots are numbered from 1") {
    generation->tasks.tasks_by_name["heavy"].slot_pools = {{"task heavy", 1}};
    add_queue("q", 0, {"u|1|heavy|a", "u|1|heavy|b", "u|1|t|c"});
    CHECK(dispatch_work() == StringList{"heavy a", "t c"});
    CHECK(complete_run(Outcome::success) == StringList{"t c", "heavy b"});
    CHECK(active_runs.front()->slot_number == 2);
    CHECK(active_runs.back()->slot_number == 1);
}

TEST_CASE_FIXTURE(SchedulerFixture, "a run finishes under the configuration that it started with") {
    task.max_attempts = 1;
    add_queue("q", 0, {"u|1|t|a"});
    dispatch_work();
    scheduler.set_generation(
        std::make_shared<ConfigGeneration>(ConfigGeneration{{{}, Task()}, generation->get_runner}));
    generation.reset();
    complete_run(Outcome::error);
    CHECK(events == StringList{"failed"});
}

TEST_CASE_FIXTURE(SchedulerFixture, "a completion is recorded only when it is passed to finish_run") {
    add_queue("q", 0, {"u|1|t|a"});
    dispatch_work();
    active_runs.front()->complete({JobResult{Outcome::success}});
    CHECK(events.empty());
    CHECK_FALSE(scheduler.finish_run(completions.pop().value()));
    CHECK(events.size() == 1);
    CHECK(scheduler.running_count() == 0);
}

TEST_CASE_FIXTURE(SchedulerFixture, "a rate limit is a transient blocker until the next permit") {
    task.min_start_interval = 10s;
    add_queue("q", 0, {"u|1|t|a", "u|1|t|b"});
    CHECK(dispatch_work() == StringList{"t a"});
    const WaitStatus status = scheduler.poll_timers(time);
    CHECK(status.has_blocker(Blocker::Kind::rate_limit));
    CHECK(status.has_transient_blocker());
    CHECK(status.next_poll_at == time + 10s);
    time += 10s - 1ms;
    CHECK(dispatch_work() == StringList{"t a"});
    time += 1ms;
    CHECK(dispatch_work() == StringList{"t a", "t b"});
}

TEST_CASE_FIXTURE(SchedulerFixture,
                  "an open circuit breaker admits one probe after the back-off, whose success closes it") {
    task.pause_after_errors = 1;
    task.max_attempts = 1;
    add_queue("q", 0, {"u|1|t|a", "u|1|other|a", "u|2|t|x", "u|1|t|b", "u|1|t|c", "u|1|t|d"});
    CHECK(dispatch_work() == StringList{"t a", "t x"});
    CHECK(complete_run(Outcome::error) == StringList{"t x", "other a"});
    complete_run(Outcome::error);
    CHECK(complete_run(Outcome::success).empty());
    CHECK(scheduler.poll_timers(time).has_blocker(Blocker::Kind::task_paused));
    time += task.backoff;
    CHECK(dispatch_work() == StringList{"t b"});
    CHECK(complete_run(Outcome::success) == StringList{"t c", "t d"});
}

TEST_CASE_FIXTURE(SchedulerFixture, "an unknown task is a blocker while the configuration is invalid") {
    generation->tasks.fallback_task.reset();
    scheduler.set_config_valid(false);
    add_queue("q", 0, {"u|1|t|a"});
    CHECK_FALSE(scheduler.find_work());
    CHECK(scheduler.poll_timers(time).has_blocker(Blocker::Kind::invalid_config));
    scheduler.set_config_valid(true);
    dispatch_work();
    CHECK(events == StringList{"failed"});
}
