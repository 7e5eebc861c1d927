#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ctq/clock.hpp"
#include "ctq/job.hpp"

namespace ctq::worker {

/// The outcome for one item within a job's object, such as an item of a collection. It is recorded as an event of its
/// own, which can add the item to the failed list or remove it, and does not affect the job.
struct ItemResult {
    std::string object;
    Outcome outcome = Outcome::success;
    EntryState entry_state = EntryState::pending;
    std::string reason;
    std::string output;
};

/// The time in which a command worked on a job.
struct RunPeriod {
    PreciseTime started_at;
    PreciseTime ended_at;
};

/// The result of a run for one job.
struct JobResult {
    /// Unset if the job is requeued without an event, which does not count as an attempt.
    std::optional<Outcome> outcome;
    std::string reason;
    std::string output;
    /// The maximum size of the job's next batch, or 0 for no limit.
    uint32_t batch_limit = 0;
    /// True if the task started on this job, even if `Run::is_started` is false.
    bool is_started = false;
    std::vector<ItemResult> item_results;
    /// If set, it replaces `JobState::item_progress`.
    std::optional<std::string> item_progress;
    /// For `Outcome::fail`: only `item_results`, of this run or earlier ones, go to the failed list, and not the job.
    bool has_only_item_failures = false;
    /// The canonical name of the job's object, if it is known. If it differs, `outcome` is recorded for it too.
    std::string resolved_object;
    /// True if `outcome` is recorded, but the job is requeued and the attempt is not counted.
    bool is_attempt_refunded = false;
    /// For `Outcome::killed`: the account that sent the kill request, its `--comment`, and the request's id.
    std::string account;
    std::string comment;
    uint64_t kill_request_id = 0;
    /// If unset, the job has the run's start and end, and an equal share of its run time.
    std::optional<RunPeriod> period;
};

/// Results of a run that are not recorded yet.
struct Completion {
    /// The jobs that `results` are for, among those that earlier completions have left in the run. Only `all_jobs` ends
    /// the run.
    enum class Scope : uint8_t { all_jobs, first_jobs, last_jobs };

    uint64_t run_id = 0;
    /// One result for each job. For `Scope::all_jobs`, it may also be one for all.
    std::vector<JobResult> results;
    Scope scope = Scope::all_jobs;
    /// True if the run's barrier is to keep only the objects of the jobs that remain.
    bool should_release_objects = false;
    /// Set by `CompletionQueue::push`.
    PreciseTime completed_at;
};

/// An outcome that was recorded from a persistent process's unnamed answer.
struct UnconfirmedAnswer {
    std::string entry_line;
    Outcome outcome = Outcome::success;
    Time started_at;
};

/// The answers of one persistent process that a surplus answer may have shifted, oldest first. Never empty.
struct Retraction {
    std::string queue;
    std::string task;
    std::vector<UnconfirmedAnswer> answers;
};

/// The FIFO queue that runners append to and the event loop drains. It is not thread-safe.
class CompletionQueue {
public:
    explicit CompletionQueue(Clock& clock) : clock_(clock) {}

    /// Reads the clock of the completions' times.
    PreciseTime get_precise_time() { return clock_.get_precise_time(); }

    void push(Completion completion) {
        completion.completed_at = get_precise_time();
        completions_.push_back(std::move(completion));
    }

    /// Removes and returns the oldest completion, if there is one.
    std::optional<Completion> pop() {
        if (completions_.empty()) return std::nullopt;
        Completion completion = std::move(completions_.front());
        completions_.pop_front();
        return completion;
    }

    bool has_completions() const { return !completions_.empty(); }

    /// The completions of the retracted answers must have been pushed before.
    void push_retraction(Retraction retraction) { retractions_.push_back(std::move(retraction)); }
    std::vector<Retraction> take_retractions() { return std::exchange(retractions_, {}); }

private:
    Clock& clock_;
    std::deque<Completion> completions_;
    std::vector<Retraction> retractions_;
};

}  // namespace ctq::worker
