#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "worker/command_result.hpp"
#include "worker/runner.hpp"
#include "worker/runners/persistent_protocol.hpp"

namespace ctq::worker {

/// The requests of one run of a persistent task, one for each job, and their results until the scheduler gets them.
///
/// Requests are sent in order. A request is *pending* from then until it has a result. The results may be set in any
/// order, because a process may serve its pending requests concurrently.
class RequestGroup {
public:
    explicit RequestGroup(Run& run);

    Run& run() const { return run_; }
    size_t pending_count() const { return pending_count_; }
    size_t result_count() const { return sent_count_ - pending_count_; }
    bool has_unsent_requests() const { return sent_count_ < objects_.size(); }
    /// True if the run began with more than one job.
    bool has_several_requests() const { return results_.size() > 1; }
    /// True once more than one request has been pending at a time.
    bool is_pipelined() const { return is_pipelined_; }

    /// Returns the lines of the next requests, up to a total of `max_pending_count` pending ones.
    std::string take_request_lines(size_t max_pending_count);
    /// Returns the index and the object of the oldest pending request, which must exist.
    size_t get_oldest_index() const { return oldest_index_; }
    std::string_view get_oldest_object() const { return objects_[oldest_index_]; }
    /// Returns the index of the pending request that the answer `line` names, with the parsed answer.
    std::optional<std::pair<size_t, PersistentAnswer>> match_named_answer(std::string_view line) const;

    /// Adds `bytes` of standard error to the output of the pending requests.
    void append_output(std::string_view bytes);
    std::string get_output() const { return output_.to_string(); }
    /// Divides the time since the previous results equally among the next `result_count` results.
    void begin_results(size_t result_count);
    /// Sets the result of the pending request `index`, and adds its period and its output.
    void set_result(size_t index, JobResult result);

    /// Passes the results before the oldest pending request to the scheduler. If `should_release_objects`, their
    /// objects leave the run's barrier. The run must have another request.
    void submit_first_results(bool should_release_objects);
    /// Passes the unsent requests back to the scheduler, which requeues their jobs.
    void return_unsent_requests();
    /// Completes the run. The jobs without a result are requeued, which costs them no attempt.
    void complete_run();

private:
    /// Returns the output for the next result. `is_success` is false if the result needs an explanation.
    std::string take_output(bool is_success);
    std::vector<JobResult> take_results(size_t end_index);

    Run& run_;
    /// The request lines without their newlines. The scheduler removes jobs from `run_`, so its indexes differ.
    std::vector<std::string> objects_;
    std::vector<std::optional<JobResult>> results_;
    /// False if an object contains a tab. An answer could then name two of the requests.
    bool can_pipeline_ = true;
    bool is_pipelined_ = false;

    /// `submitted_count_ <= oldest_index_ <= sent_count_`.
    size_t submitted_count_ = 0;
    size_t oldest_index_ = 0;
    size_t sent_count_ = 0;
    size_t pending_count_ = 0;
    size_t pending_bytes_ = 0;

    /// The start and the length of the next result's period.
    PreciseTime next_start_;
    std::chrono::microseconds next_run_time_{};

    OutputSample output_;
    /// True if `output_` arrived while several requests were pending, so that its source is unknown.
    bool is_output_shared_ = false;
    bool is_shared_output_stored_ = false;
};

}  // namespace ctq::worker
