#include "worker/result_processor.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "worker/attempts.hpp"

namespace ctq::worker {
namespace {

/// Returns the result to store for `job`. A kill request replaces a `result` that would cause a retry, but not a final
/// outcome that the command reached first. An error of a probe is not counted as an attempt.
const JobResult& select_job_result(ActiveRun& active, const Job& job, JobResult& result) {
    const bool is_unfinished = !result.outcome || result.outcome == Outcome::error || result.outcome == Outcome::later;
    if (const auto killed = active.kill_results.find(job.id); killed != active.kill_results.end() && is_unfinished) {
        killed->second.output = result.output;
        killed->second.period = result.period;
        killed->second.item_results = std::move(result.item_results);
        killed->second.item_progress = std::move(result.item_progress);
        return killed->second;
    }
    result.is_attempt_refunded |= is_unfinished && result.outcome && active.run.is_probe;
    return result;
}

/// Returns `result` as the outcome for its `resolved_object`. A success clears an earlier failure under that name. A
/// failure is `dropped`, because the job's own entry is on the failed list.
ItemResult make_alias_result(const JobResult& result, EntryState job_entry_state) {
    const Outcome outcome = result.outcome.value();
    EntryState entry_state = job_entry_state == EntryState::pending ? EntryState::pending : EntryState::dropped;
    if (outcome == Outcome::success || outcome == Outcome::skip) entry_state = EntryState::finished;
    return {result.resolved_object, outcome, entry_state, result.reason, result.output};
}

template <class Element>
void erase_range(std::vector<Element>& elements, size_t first_index, size_t element_count) {
    const auto first = elements.begin() + static_cast<ptrdiff_t>(first_index);
    elements.erase(first, first + static_cast<ptrdiff_t>(element_count));
}

}  // namespace

JobUpdates ResultProcessor::process_results(ActiveRun& active, Completion& completion) {
    JobUpdates updates;
    history_encoder_.emplace(updates.events.history);
    last_plain_event_.reset();
    std::vector<Job>& jobs = active.run.jobs;
    const bool is_partial = completion.scope != Completion::Scope::all_jobs;
    const size_t job_count = is_partial ? completion.results.size() : jobs.size();
    assert(is_partial ? job_count < jobs.size()
                      : completion.results.size() == 1 || completion.results.size() == job_count);
    const size_t first_index = completion.scope == Completion::Scope::last_jobs ? jobs.size() - job_count : 0;
    updates.acknowledged.reserve(job_count);
    for (size_t result_index = 0; result_index < job_count; ++result_index)
        process_job_result(active, completion, first_index + result_index, result_index, updates);
    erase_range(jobs, first_index, job_count);
    if (!active.previous_states.empty()) erase_range(active.previous_states, first_index, job_count);
    return updates;
}

void ResultProcessor::process_job_result(ActiveRun& active, Completion& completion, size_t job_index,
                                         size_t result_index, JobUpdates& updates) {
    const Run& run = active.run;
    Job& job = active.run.jobs[job_index];
    const JobResult& result =
        select_job_result(active, job, completion.results[std::min(result_index, completion.results.size() - 1)]);
    if (result.is_started && !run.is_started) active.queue->consumer->mark_started({&job, 1});
    // Undo `begin_attempt`, whose changes apply only if the worker dies during the run.
    job.state = active.previous_states.empty() ? JobState() : std::move(active.previous_states[job_index]);
    job.state.is_started |= run.is_started || result.is_started;

    const RunPeriod period = result.period.value_or(RunPeriod{active.started_at, completion.completed_at});
    const Time time = std::chrono::floor<Duration>(period.ended_at);
    const uint32_t task_index = job.state.task_index;
    const bool had_failed = job.state.has_failed;
    const auto [entry_state, attempt, has_remaining_tasks] = end_attempt(job, *run.task, result, time, rng_);
    const bool stays_in_queue = entry_state == EntryState::pending || has_remaining_tasks;
    const bool has_advanced = stays_in_queue && job.state.task_index > task_index;
    if (has_advanced && !run.server.empty()) job.state.server = run.server;

    Event event{.time = time,
                .task = active.key.task,
                .entry_state = entry_state,
                .attempt = attempt,
                .host = host_name_,
                .program = run.task->program_name,
                .command_digest = run.task->command_digest,
                .run_id = run.id,
                .started_at = std::chrono::floor<Duration>(period.started_at)};
    for (const ItemResult& item_result : result.item_results)
        append_item_event(run.queue, job.entry(), event, item_result, updates.events);
    if (result.outcome && !result.resolved_object.empty() && result.resolved_object != job.entry().object())
        append_item_event(run.queue, job.entry(), event, make_alias_result(result, entry_state), updates.events);
    if (result.outcome) {
        const int64_t share_count = result.period ? 1 : std::ssize(run.jobs);
        // If one result covers a batch, its output is stored once, with the first job.
        const bool has_output = result_index < completion.results.size() || result.outcome == Outcome::killed;
        const bool has_failed_again = had_failed && entry_state == EntryState::failed;
        const std::string extended_reason =
            has_failed_again ? result.reason + "; an earlier task of its list also failed, see ctq show"
                             : std::string();
        event.entry = job.entry();
        event.outcome = *result.outcome;
        event.run_time = std::max(1us, (period.ended_at - period.started_at) / share_count);
        event.server = run.server;
        event.reason = has_failed_again ? extended_reason : result.reason;
        if (has_output) event.output = result.output;
        event.account = result.account;
        event.comment = result.comment;
        if (entry_state == EntryState::dropped && !job.state.has_failed) event.detail = EventDetail::failed_items;
        event.kill_request_id = result.kill_request_id;
        append_job_event(run.queue, event, updates.events);
    }
    if (!stays_in_queue) job.event_end_offset = updates.events.history.size();
    std::vector<Job>& unfinished_jobs = has_advanced ? updates.advanced : updates.requeued;
    (stays_in_queue ? unfinished_jobs : updates.acknowledged).push_back(std::move(job));
}

JobUpdates ResultProcessor::fail_unrunnable_jobs(const std::string& queue, const TaskTable& tasks,
                                                 std::vector<Job>& jobs, Clock& clock) {
    const Task* task = tasks.find_task(jobs.front().task());
    JobUpdates updates;
    history_encoder_.emplace(updates.events.history);
    const auto fail_job = [&](const Job& job, Outcome outcome, std::string_view reason) {
        append_event(queue,
                     {.time = clock.now(),
                      .entry = job.entry(),
                      .task = job.task(),
                      .outcome = outcome,
                      .entry_state = EntryState::failed,
                      .attempt = job.state.attempt_count,
                      .reason = reason,
                      .host = host_name_},
                     updates.events);
        updates.acknowledged.push_back(job);
        updates.acknowledged.back().event_end_offset = updates.events.history.size();
        return true;
    };
    const auto fail_if_unrunnable = [&](const Job& job) {
        if (task == nullptr)
            return fail_job(job, Outcome::fail,
                            fmt::format("unknown task {}{}", quote(job.task()),
                                        format_suggestion(job.task(), get_keys(tasks.tasks_by_name))));
        // A claimed job has `running_since` only if its previous worker died during an attempt.
        if (job.state.running_since && job.state.attempt_count >= task->max_attempts)
            return fail_job(job, Outcome::error, "its worker died while it ran");
        const auto validation = task->is_persistent ? validate_persistent_job(job) : task->command.validate_job(job);
        return !validation && fail_job(job, Outcome::fail, validation.error());
    };
    std::erase_if(jobs, fail_if_unrunnable);
    return updates;
}

void ResultProcessor::append_item_event(const std::string& queue, const Entry& entry, Event event,
                                        const ItemResult& item_result, EncodedEvents& events) {
    const std::string line =
        fmt::format("{}|{}|{}|{}", entry.user(), entry.ticket_field(), event.task, item_result.object);
    if (line.size() > max_line_bytes) return;
    last_plain_event_.reset();
    event.entry = Entry(line);
    event.outcome = item_result.outcome;
    event.entry_state = item_result.entry_state;
    event.reason = item_result.reason;
    event.output = item_result.output;
    if (item_result.object != entry.object()) event.parent_object = entry.object();
    // The worker reports failed items, and otherwise only entries.
    if (event.entry_state == EntryState::failed) return append_event(queue, event, events);
    history_encoder_->append_event(event);
}

void ResultProcessor::append_job_event(const std::string& queue, const Event& event, EncodedEvents& events) {
    const bool is_plain = event.outcome == Outcome::success && event.entry_state == EntryState::finished &&
                          event.reason.empty() && event.output.empty() && event.task == event.entry.tasks();
    const PlainEventFields fields{event.time, event.started_at, event.run_time, event.attempt};
    if (is_plain && fields == last_plain_event_) {
        history_encoder_->append_entry(event.entry.line());
        return on_event_(queue, event);
    }
    last_plain_event_ = is_plain ? std::optional(fields) : std::nullopt;
    append_event(queue, event, events);
}

void ResultProcessor::append_event(const std::string& queue, const Event& event, EncodedEvents& events) {
    history_encoder_->append_event(event);
    if (event.entry_state == EntryState::failed) append_event_record(events.failed, event);
    on_event_(queue, event);
}

}  // namespace ctq::worker
