#pragma once

#include "worker/runner_context.hpp"

namespace ctq::worker {

/// Starts the command of `run` on this machine, with the task's working directory and timeout. The command inherits the
/// run's barrier and slots, so they stay held if the worker dies. The barrier also stays held for processes that cannot
/// be terminated. If the command fails, every process with `marker_argument` in its argv counts as such a survivor.
void start_local_command(const RunnerContext& context, Run& run, ChildSpec spec,
                         const std::string& marker_argument = "");

/// Sets the program and working directory of `task` in `spawn_options`, and appends its environment.
void apply_task_settings(const RunnerContext& context, const Task& task, os::SpawnOptions& spawn_options);
/// Keeps the barrier of `run` held until the local processes `surviving_pids` have exited, and logs a warning.
void detach_barrier_for_survivors(const RunnerContext& context, const Run& run,
                                  const std::vector<int64_t>& surviving_pids);
/// Records in `run`, its barrier and its slots that the local session `session_id` executes it.
void register_local_process(const RunnerContext& context, Run& run, pid_t session_id, int64_t start_ticks);
/// Returns the holder for a barrier that outlives its run, because `pids` on `host_name` could not be terminated.
LockHolder make_survivor_holder(const RunnerContext& context, const std::string& pids, const std::string& host_name);

}  // namespace ctq::worker
