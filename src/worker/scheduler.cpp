#include "worker/scheduler.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "util/duration.hpp"

namespace ctq::worker {
namespace {

/// Jobs with an unknown task need no slot, so this many are claimed and failed with one sync.
constexpr size_t unknown_task_batch_size = 1000;

/// Moves the jobs of `source` from `first_index` on to the end of `destination`.
void move_tail(std::vector<Job>& source, size_t first_index, std::vector<Job>& destination) {
    const auto tail = source.begin() + static_cast<ptrdiff_t>(first_index);
    destination.insert(destination.end(), std::make_move_iterator(tail), std::make_move_iterator(source.end()));
    source.erase(tail, source.end());
}

BatchKey get_batch_key(const Job& job) {
    return BatchKey::from_job(job.entry(), job.state);
}

bool has_rate_limit(const Task& task) {
    return task.min_start_interval > 0us;
}

const std::string& get_rate_limit_key(const Task& task, const BatchKey& key) {
    return task.rate_limit_key.empty() ? key.task : task.rate_limit_key;
}

bool has_circuit_breaker(const Task& task) {
    return task.pause_after_errors > 0;
}

/// A rate limit and a circuit breaker decide on each start, and a job that has had an error runs alone.
bool can_group_requests(const Task& task, const BatchKey& key) {
    return task.is_persistent && !has_rate_limit(task) && !has_circuit_breaker(task) && key.attempt_count == 0;
}

}  // namespace

Scheduler::Scheduler(Dependencies dependencies, ConcurrencyLimiter concurrency_limiter, uint32_t seed)
    : queues_(dependencies.queues),
      slots_(dependencies.slots),
      completions_(dependencies.completions),
      clock_(dependencies.clock),
      is_lease_valid_(std::move(dependencies.is_lease_valid)),
      concurrency_limiter_(std::move(concurrency_limiter)),
      rate_limiter_(dependencies.shared_state, clock_),
      circuit_breaker_(dependencies.shared_state, slots_, clock_, std::move(dependencies.warn)),
      result_processor_(std::move(dependencies.on_event), seed) {}

bool Scheduler::has_free_slot() const {
    return !is_stopped_ && !lacks_descriptors_ && concurrency_limiter_.has_free_slot(running_count(), clock_.now());
}

void Scheduler::for_each_run(const std::function<void(const Run&)>& visit) const {
    for (const auto& [run_id, active] : active_runs_) visit(active.run);
}

std::optional<Work> Scheduler::find_work() {
    assert(generation_);
    lacks_descriptors_ = false;
    if (!has_free_slot()) return std::nullopt;
    // After a retry, jobs with fewer attempts have precedence, so that retries without a back-off cannot starve them.
    std::optional<Work> work = last_attempt_count_ > 0 ? claim_work(last_attempt_count_) : std::nullopt;
    if (!work) work = claim_work(UINT32_MAX);
    if (!work && circuit_breaker_.restart_probe_cycles()) work = claim_work(UINT32_MAX);
    return work;
}

size_t Scheduler::get_claim_limit(const Queue& queue, const BatchKey& key) const {
    const Task* task = generation_->tasks.find_task(key.task);
    if (task == nullptr) return is_config_valid_ ? unknown_task_batch_size : 0;
    // Jobs under which workers have died run one at a time, so that the next crash is charged only to its cause.
    const auto is_suspect = [](const auto& item) { return item.second.key.is_crash_suspect; };
    if (key.is_crash_suspect && std::ranges::any_of(active_runs_, is_suspect)) return 0;
    const auto may_have_free_slot = [this](const SlotPool& pool) { return slots_.may_have_free_slot(pool); };
    if (!std::ranges::all_of(task->slot_pools, may_have_free_slot)) return 0;
    const Runner& runner = generation_->get_runner(*task);
    if (!runner.has_capacity(*task, key)) return 0;
    if (has_rate_limit(*task) && !rate_limiter_.may_have_permit(get_rate_limit_key(*task, key))) return 0;
    const size_t max_size = can_group_requests(*task, key) ? runner.get_group_size(*task, key) : task->max_batch_size;
    const size_t batch_size = key.batch_limit == 0 ? max_size : std::min<size_t>(max_size, key.batch_limit);
    return has_circuit_breaker(*task) ? circuit_breaker_.get_claim_limit(queue.name, key, batch_size) : batch_size;
}

std::optional<Work> Scheduler::claim_work(uint32_t attempt_limit) {
    const Time now = clock_.now();
    const auto get_limit = [&](const Queue& queue, const BatchKey& key) -> size_t {
        if (key.attempt_count >= attempt_limit) return 0;
        const size_t claim_limit = get_claim_limit(queue, key);
        if (claim_limit == 0) rejected_keys_.insert(key);
        return claim_limit;
    };
    for (Queue* queue : queues_.get_queues_in_order(now, std::ref(get_limit))) {
        if (!ensure_descriptors(*queue)) continue;
        const auto get_queue_limit = [&](const BatchKey& key) { return get_limit(*queue, key); };
        Claim claim = queues_.claim_jobs(*queue, std::ref(get_queue_limit), now);
        if (claim.jobs.empty()) continue;
        return Work{queue, std::move(claim)};
    }
    return std::nullopt;
}

bool Scheduler::ensure_descriptors(const Queue& queue) {
    const auto has_descriptors = [&] {
        const size_t open_queue_count = queues_.open_queue_count() + (queue.has_open_files() ? 0 : 1);
        return concurrency_limiter_.has_descriptors(running_count(), open_queue_count);
    };
    while (!has_descriptors()) {
        if (!lacks_descriptors_ && queues_.close_oldest_idle_queue()) continue;
        // Without an active run, waiting would free no descriptor, so the start is attempted anyway.
        if (active_runs_.empty()) return true;
        concurrency_limiter_.on_descriptor_shortage();
        lacks_descriptors_ = true;
        return false;
    }
    return true;
}

bool Scheduler::is_task_known(const Work& work) const {
    return generation_->tasks.find_task(work.claim.jobs.front().task()) != nullptr;
}

void Scheduler::requeue_work(const Work& work) {
    queues_.run_guarded(*work.queue, [&] { work.queue->consumer->complete_jobs({}, work.claim.jobs, {}); });
}

void Scheduler::start_work(Work work) {
    assert(!work.claim.jobs.empty());
    queues_.run_guarded(*work.queue, [&] { start_claimed_jobs(*work.queue, std::move(work.claim)); });
}

void Scheduler::start_claimed_jobs(Queue& queue, Claim claim) {
    const BatchKey key = get_batch_key(claim.jobs.front());
    const size_t claimed_count = claim.jobs.size();
    Run run{.id = ++last_run_id_,
            .queue = queue.name,
            .task = generation_->tasks.find_task(key.task),
            .jobs = std::move(claim.jobs),
            .barrier_guard = std::move(claim.barrier_guard),
            .slot_number = free_slot_numbers_.empty() ? running_count() + 1 : *free_slot_numbers_.begin(),
            .completion_queue = &completions_};
    const JobUpdates failures =
        result_processor_.fail_unrunnable_jobs(queue.name, generation_->tasks, run.jobs, clock_);
    if (!failures.acknowledged.empty()) queue.consumer->complete_jobs(failures.acknowledged, {}, failures.events);
    if (run.jobs.empty()) return;

    if (const size_t job_count = acquire_resources(run, key); job_count < run.jobs.size()) {
        std::vector<Job> excess_jobs;
        move_tail(run.jobs, job_count, excess_jobs);
        queue.consumer->complete_jobs({}, excess_jobs, {});
    }
    // If this worker is broken, its errors should fall on different entries until it pauses the task.
    last_attempt_count_ = circuit_breaker_.has_own_errors(key.task) ? 1 : key.attempt_count;
    if (run.jobs.empty()) return;
    // The attempt that the claim stored depends on the batch size, so it is valid only if all claimed jobs start.
    const bool is_attempt_saved = claim.claimed_at != epoch && run.jobs.size() == claimed_count;
    start_run(queue, std::move(run), key, is_attempt_saved ? std::optional(claim.claimed_at) : std::nullopt);
}

size_t Scheduler::acquire_resources(Run& run, const BatchKey& key) {
    const Task& task = *run.task;
    size_t job_count = run.jobs.size();
    if (has_circuit_breaker(task)) {
        auto admission =
            circuit_breaker_.admit_jobs(run.queue, key, run.jobs, [&] { return run.format_description(); });
        if (admission.job_count == 0) return 0;
        job_count = admission.job_count;
        run.is_probe = admission.probe_slot != nullptr;
        if (run.is_probe) run.slot_guards.push_back(std::move(admission.probe_slot));
    }
    for (const SlotPool& pool : task.slot_pools) {
        run.slot_guards.push_back(slots_.try_acquire(pool, run.format_description()));
        if (!run.slot_guards.back()) return 0;
    }
    job_count = std::min(job_count, generation_->get_runner(task).assign_run(run));
    if (job_count == 0) return 0;
    // A permit cannot be returned, so it is acquired after the slots. Any of these steps may have blocked on the
    // store, so the lease is checked last.
    if (has_rate_limit(task) && !rate_limiter_.try_acquire(get_rate_limit_key(task, key), task.min_start_interval))
        return 0;
    return is_lease_valid_() ? job_count : 0;
}

void Scheduler::start_run(Queue& queue, Run run, const BatchKey& key, std::optional<Time> saved_at) {
    std::vector<JobState> previous_states;
    const bool has_state = std::ranges::any_of(run.jobs, [](const Job& job) { return job.state != JobState(); });
    const Time start_time = saved_at ? *saved_at : clock_.now();
    for (Job& job : run.jobs) {
        if (has_state) previous_states.push_back(job.state);
        begin_attempt(job.state, run.jobs.size(), start_time);
    }
    // The attempt is stored before the command starts, so that it counts even if the command kills the worker.
    if (!saved_at) queue.consumer->save_progress(run.jobs);

    free_slot_numbers_.erase(run.slot_number);
    const uint64_t run_id = run.id;
    ActiveRun& active = active_runs_
                            .try_emplace(active_runs_.end(), run_id, generation_, std::move(run), &queue, key,
                                         std::move(previous_states), clock_.get_precise_time())
                            ->second;
    active.is_request_group = active.run.task->is_persistent && active.run.jobs.size() > 1;
    ++queue.run_count;
    try {
        generation_->get_runner(*active.run.task).start_run(active.run);
        concurrency_limiter_.on_run_started(start_time);
    } catch (const Error& error) {
        // A result without an outcome requeues the jobs and refunds the attempt.
        if (!active.run.is_completed) active.run.complete({JobResult()});
        if (!error.is_resource_exhausted()) throw;
        concurrency_limiter_.on_resource_shortage(error, running_count() - 1, start_time);
    }
    record_start(active);
}

void Scheduler::record_start(ActiveRun& active) {
    if (active.run.is_started && !std::exchange(active.is_start_recorded, true))
        active.queue->consumer->mark_started(active.run.jobs);
}

void Scheduler::record_started_runs() {
    for (auto& [run_id, active] : active_runs_) {
        if (active.run.is_started && !active.is_start_recorded)
            queues_.run_guarded(*active.queue, [&] { record_start(active); });
    }
}

void Scheduler::send_next_requests() {
    for (auto& [run_id, active] : active_runs_) {
        if (!active.run.send_next_request) continue;
        Queue& queue = *active.queue;
        queues_.run_guarded(queue, [&] {
            // After a conflict, the outcomes stay buffered, as they do when the next job is claimed.
            queue.consumer->flush();
            if (can_start_jobs(queue)) std::exchange(active.run.send_next_request, nullptr)();
        });
    }
}

bool Scheduler::can_start_jobs(const Queue& queue) const {
    return !is_stopped_ && !queue.error && !queue.is_outside_window(clock_.now()) && !queue.consumer->is_paused();
}

void Scheduler::store_partial_results(ActiveRun& active, Completion& completion) {
    JobUpdates updates = result_processor_.process_results(active, completion);
    move_tail(updates.advanced, 0, updates.requeued);
    if (!completion.results.empty())
        active.queue->consumer->complete_jobs(updates.acknowledged, updates.requeued, updates.events);
    if (completion.should_release_objects) active.run.barrier_guard->retain_keys(get_objects(active.run.jobs));
}

std::optional<Work> Scheduler::finish_run(Completion completion) {
    if (completion.scope != Completion::Scope::all_jobs) {
        ActiveRun& active = active_runs_.at(completion.run_id);
        // These are guarded separately, because the jobs must leave the run even if its start cannot be stored.
        queues_.run_guarded(*active.queue, [&] { record_start(active); });
        queues_.run_guarded(*active.queue, [&] { store_partial_results(active, completion); });
        return std::nullopt;
    }
    const auto node = active_runs_.extract(completion.run_id);
    assert(node);
    ActiveRun& active = node.mapped();
    --active.queue->run_count;
    free_slot_numbers_.insert(active.run.slot_number);
    std::optional<Work> next_work;
    queues_.run_guarded(*active.queue, [&] { next_work = store_results(active, completion); });
    return next_work;
}

std::optional<Work> Scheduler::store_results(ActiveRun& active, Completion& completion) {
    record_start(active);
    Run& run = active.run;
    // `process_results` moves the jobs out of `run`.
    const std::string first_line(has_circuit_breaker(*run.task) ? run.jobs.front().entry().line() : "");
    JobUpdates updates = result_processor_.process_results(active, completion);

    // The breaker is updated before the slots are released, so that no second probe starts on the old state. If the
    // update fails, the results are still stored before the error is rethrown.
    std::optional<Error> breaker_error;
    try {
        for (const JobResult& result : completion.results) {
            if (!result.outcome || !has_circuit_breaker(*run.task)) continue;
            circuit_breaker_.record_outcome(run.queue, active.key.task,
                                            {run.task->pause_after_errors, run.task->backoff}, Entry(first_line),
                                            *result.outcome, run.is_probe);
        }
    } catch (const Error& error) {
        breaker_error = error;
        move_tail(updates.advanced, 0, updates.requeued);
    }
    run.slot_guards.clear();

    // The barrier is held until the results are stored, and passes to the continuing jobs. That of a group of requests
    // does not, because it also bars the objects of jobs that have left the run.
    if (active.is_request_group) move_tail(updates.advanced, 0, updates.requeued);
    Claim next_claim{take_continuing_jobs(*active.queue, updates), std::move(run.barrier_guard)};
    active.queue->consumer->complete_jobs(updates.acknowledged, updates.requeued, updates.events);
    if (breaker_error) throw Error(*breaker_error);
    if (next_claim.jobs.empty()) return std::nullopt;
    return Work{active.queue, std::move(next_claim)};
}

std::vector<Job> Scheduler::take_continuing_jobs(Queue& queue, JobUpdates& updates) const {
    std::vector<Job> jobs = std::exchange(updates.advanced, {});
    if (jobs.empty()) return jobs;
    const BatchKey key = get_batch_key(jobs.front());
    const bool is_blocked = !can_start_jobs(queue) || queue.consumer->has_cancelled_job(jobs);
    const size_t claim_limit = is_blocked ? 0 : get_claim_limit(queue, key);
    const auto matching_end =
        std::stable_partition(jobs.begin(), jobs.end(), [&](const Job& job) { return get_batch_key(job) == key; });
    move_tail(jobs, std::min(claim_limit, static_cast<size_t>(matching_end - jobs.begin())), updates.requeued);
    return jobs;
}

void Scheduler::kill_jobs(const KillRequest& request) {
    for (auto& [run_id, active] : active_runs_) {
        const Run& run = active.run;
        if (!request.run_ids.contains(run_id)) continue;
        if (run.is_completed || !run.stop_command) continue;
        const bool was_stopped = !active.kill_results.empty();
        for (const Job& job : run.jobs) {
            if (!request.entries.contains(job.entry().line())) continue;
            const std::string reason = fmt::format("its command was killed after {}{}",
                                                   format_duration(clock_.now() - job.state.running_since.value()),
                                                   request.retry ? ", to be run again" : "");
            active.kill_results.try_emplace(job.id, JobResult{.outcome = Outcome::killed,
                                                              .reason = reason,
                                                              .is_attempt_refunded = request.retry,
                                                              .account = request.account,
                                                              .comment = request.comment,
                                                              .kill_request_id = request.id});
        }
        if (!was_stopped && !active.kill_results.empty()) run.stop_command();
    }
}

WaitStatus Scheduler::poll_timers(Time now) {
    WaitStatus status = concurrency_limiter_.poll_timers(now);
    bool needs_contended_slot = false;
    for (const BatchKey& key : std::exchange(rejected_keys_, {})) {
        const Task* task = generation_->tasks.find_task(key.task);
        if (task == nullptr) {
            status.blockers.push_back({.kind = Blocker::Kind::invalid_config});
            continue;
        }
        for (const SlotPool& pool : task->slot_pools) needs_contended_slot |= slots_.is_waiting_for(pool);
        generation_->get_runner(*task).on_jobs_waiting(*task, key);
        // A permit is of no use before the next probe is due, and waiting for it would keep the worker from exiting.
        const bool awaits_probe = has_circuit_breaker(*task) && circuit_breaker_.on_jobs_waiting(key.task);
        if (has_rate_limit(*task) && !awaits_probe) rate_limiter_.on_jobs_waiting(get_rate_limit_key(*task, key));
    }
    if (needs_contended_slot) add_slot_blocker(slots_, status);
    status.merge(rate_limiter_.poll_timers(now));
    status.merge(circuit_breaker_.poll_timers(now));
    return status;
}

}  // namespace ctq::worker
