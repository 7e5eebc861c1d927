#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "worker/queue_set.hpp"
#include "worker/runner.hpp"

namespace ctq::worker {

/// The tasks of one version of the configuration, and their runners.
struct ConfigGeneration {
    TaskTable tasks;
    std::function<Runner&(const Task&)> get_runner;
};

/// The scheduler's state for a run, from its start until its results are recorded.
struct ActiveRun {
    /// Keeps `run.task` and its runner alive across a reload of the configuration.
    std::shared_ptr<const ConfigGeneration> generation;
    Run run;
    QueueSet::Queue* queue = nullptr;
    BatchKey key;
    /// The state of each job before `begin_attempt`. Empty if all jobs had the default state.
    std::vector<JobState> previous_states;
    PreciseTime started_at;
    /// True once the queue's consumer has been told that the run has started.
    bool is_start_recorded = false;
    /// True if the run began with several requests to a persistent process.
    bool is_request_group = false;
    /// By `Job::id`: the result of each job that a kill request names, unless the job finishes first.
    std::map<uint64_t, JobResult> kill_results;
};

}  // namespace ctq::worker
