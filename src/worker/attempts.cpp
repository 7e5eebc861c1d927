#include "worker/attempts.hpp"

#include <sysexits.h>

#include <algorithm>

#include "ctq/error.hpp"

namespace ctq::worker {
namespace {

constexpr Duration max_backoff = 24h * 7;

Outcome classify_result(const Task& task, const CommandResult& result) {
    const auto contains_exit_code = [&](const auto& codes) { return std::ranges::contains(codes, result.exit_code); };
    if (!result.termination_reason.empty()) return Outcome::error;
    if (result.exit_code == 0) return Outcome::success;
    if (contains_exit_code(task.fail_codes)) return Outcome::fail;
    if (contains_exit_code(task.skip_codes)) return Outcome::skip;
    return result.exit_code == EX_TEMPFAIL ? Outcome::later : Outcome::error;
}

/// Returns `initial_backoff` multiplied by 4 for each attempt after the first, up to `max_backoff`. A jitter of up to
/// 10% keeps entries that failed together from being retried together.
Duration compute_backoff(uint32_t attempt_count, Duration initial_backoff, std::minstd_rand& rng) {
    Duration backoff = initial_backoff;
    for (uint32_t i = 1; i < attempt_count && backoff > 0ms && backoff < max_backoff; ++i)
        backoff = std::min(backoff * 4, max_backoff);
    return backoff + Duration(std::uniform_int_distribution<int64_t>(-backoff.count() / 10, backoff.count() / 10)(rng));
}

}  // namespace

JobResult make_single_job_result(const Task& task, CommandResult result) {
    if (result.is_stopped) return {.output = std::move(result.output)};
    const Outcome outcome = classify_result(task, result);
    return {outcome, outcome == Outcome::success ? std::string() : result.describe_exit(), std::move(result.output)};
}

JobResult make_job_result(const Run& run, CommandResult result) {
    JobResult job_result = make_single_job_result(*run.task, std::move(result));
    const std::optional<Outcome> outcome = job_result.outcome;
    if (run.jobs.size() > 1 && outcome && outcome != Outcome::success && outcome != Outcome::later)
        return {.batch_limit = halve_batch_size(run.jobs.size())};
    return job_result;
}

AttemptOutcome end_attempt(Job& job, const Task& task, const JobResult& result, Time now, std::minstd_rand& rng) {
    JobState& state = job.state;
    const uint32_t attempt = state.attempt_count + 1;
    state.running_since.reset();
    state.retry_at.reset();
    // An outcome resets the job's `batch_limit`, because an outage and not this job may have made its batch fail.
    if (result.outcome || result.batch_limit != 0) state.batch_limit = result.batch_limit;
    if (result.item_progress) state.item_progress = *result.item_progress;
    if (!result.outcome || result.is_attempt_refunded) return {EntryState::pending, attempt};

    const auto advance_to_next_task = [&] {
        ++state.task_index;
        state.attempt_count = 0;
        state.retry_at.reset();
        state.item_progress.clear();
        return !job.task().empty();
    };
    // DSpace runs every task of a list, even after an earlier one has failed.
    const auto fail_task = [&]() -> AttemptOutcome {
        state.has_failed = true;
        return {EntryState::failed, attempt, task.runner_kind == Task::RunnerKind::dspace && advance_to_next_task()};
    };
    const auto finish_task = [&]() -> AttemptOutcome {
        if (advance_to_next_task()) return {EntryState::pending, attempt};
        return {state.has_failed || state.has_failed_items ? EntryState::dropped : EntryState::finished, attempt};
    };
    state.has_failed_items |= result.has_only_item_failures;
    switch (*result.outcome) {
        case Outcome::fail: return result.has_only_item_failures ? finish_task() : fail_task();
        case Outcome::killed: return {EntryState::failed, attempt};
        case Outcome::later:
            state.retry_at = now + compute_backoff(1, std::max<Duration>(task.backoff, 1s), rng);
            return {EntryState::pending, attempt};
        case Outcome::error:
            state.attempt_count = attempt;
            state.retry_at = now + compute_backoff(attempt, task.backoff, rng);
            return attempt >= task.max_attempts ? fail_task() : AttemptOutcome{EntryState::pending, attempt};
        default: return finish_task();
    }
}

}  // namespace ctq::worker
