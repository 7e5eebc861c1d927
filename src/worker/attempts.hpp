#pragma once

#include <random>

#include "worker/runner.hpp"

// The retry policy: how a command's exit changes the state of its jobs. These functions do no I/O.

namespace ctq::worker {

/// Converts the `result` of a command or a request that served one job of `task`.
JobResult make_single_job_result(const Task& task, CommandResult result);
/// Converts `result` into one result for all jobs of `run`. Unless a batch succeeds or is deferred, its exit code does
/// not identify a job, so the jobs get no outcome and are retried in batches of half the size.
JobResult make_job_result(const Run& run, CommandResult result);

struct AttemptOutcome {
    EntryState entry_state = EntryState::pending;
    /// The number of the attempt that ended, from 1.
    uint32_t attempt = 0;
    /// True if the task has failed, but the entry stays queued for the later tasks of its list.
    bool has_remaining_tasks = false;
};

/// Applies `result` to `job.state`, which must be as it was before `begin_attempt`. `rng` provides the back-off jitter.
AttemptOutcome end_attempt(Job& job, const Task& task, const JobResult& result, Time now, std::minstd_rand& rng);

}  // namespace ctq::worker
