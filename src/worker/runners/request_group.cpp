#include "worker/runners/request_group.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace ctq::worker {

RequestGroup::RequestGroup(Run& run) : run_(run), results_(run.jobs.size()), output_(run.task->max_output_bytes) {
    objects_.reserve(run.jobs.size());
    for (const Job& job : run.jobs) can_pipeline_ &= !objects_.emplace_back(get_request_object(job)).contains('\t');
}

std::string RequestGroup::take_request_lines(size_t max_pending_count) {
    // The pending requests fit in a pipe, so that a slow one never blocks the script that forwards them on a server.
    constexpr size_t max_pending_bytes = 8192;
    if (pending_count_ == 0) next_start_ = run_.completion_queue->get_precise_time();
    std::string lines;
    while (has_unsent_requests() && pending_count_ < (can_pipeline_ ? max_pending_count : 1)) {
        const std::string& object = objects_[sent_count_];
        if (pending_count_ > 0 && pending_bytes_ + object.size() > max_pending_bytes) break;
        lines.append(object).push_back('\n');
        pending_bytes_ += object.size();
        ++pending_count_;
        ++sent_count_;
    }
    is_pipelined_ |= pending_count_ > 1;
    return lines;
}

std::optional<std::pair<size_t, PersistentAnswer>> RequestGroup::match_named_answer(std::string_view line) const {
    for (size_t index = oldest_index_; index < sent_count_; ++index) {
        if (results_[index]) continue;
        std::optional<PersistentAnswer> answer = parse_persistent_answer(line, objects_[index]);
        if (answer && answer->kind == PersistentAnswer::Kind::names_request) return {{index, std::move(*answer)}};
    }
    return std::nullopt;
}

void RequestGroup::append_output(std::string_view bytes) {
    output_.append(bytes);
    run_.output_tail->append(bytes);
    is_output_shared_ |= pending_count_ > 1;
}

std::string RequestGroup::take_output(bool is_success) {
    if (output_.empty()) return "";
    const bool is_last_candidate = !is_output_shared_ || pending_count_ == 1;
    // Shared output goes to each request that did not succeed. If all succeed, the last one keeps it.
    const bool keeps_output = !is_success || (is_last_candidate && !is_shared_output_stored_);
    std::string text;
    if (keeps_output && is_output_shared_) text = "[the standard error of several pipelined requests]\n";
    if (keeps_output) text += output_.to_string();
    is_shared_output_stored_ |= keeps_output;
    if (!is_last_candidate) return text;
    output_ = OutputSample(run_.task->max_output_bytes);
    is_output_shared_ = is_shared_output_stored_ = false;
    return text;
}

void RequestGroup::begin_results(size_t result_count) {
    const PreciseTime now = run_.completion_queue->get_precise_time();
    // The clock may have been set back.
    next_start_ = std::min(next_start_, now);
    next_run_time_ = (now - next_start_) / static_cast<int64_t>(result_count);
    next_start_ = now - next_run_time_ * static_cast<int64_t>(result_count);
}

void RequestGroup::set_result(size_t index, JobResult result) {
    assert(index < sent_count_ && !results_[index]);
    result.output = take_output(result.outcome == Outcome::success);
    result.period = {next_start_, next_start_ + next_run_time_};
    next_start_ += next_run_time_;
    results_[index] = std::move(result);
    pending_bytes_ -= objects_[index].size();
    --pending_count_;
    while (oldest_index_ < sent_count_ && results_[oldest_index_]) ++oldest_index_;
}

std::vector<JobResult> RequestGroup::take_results(size_t end_index) {
    std::vector<JobResult> results;
    results.reserve(end_index - submitted_count_);
    for (; submitted_count_ < end_index; ++submitted_count_)
        results.push_back(std::move(results_[submitted_count_]).value_or(JobResult()));
    return results;
}

void RequestGroup::submit_first_results(bool should_release_objects) {
    assert(oldest_index_ < objects_.size());
    run_.complete_part(Completion::Scope::first_jobs, take_results(oldest_index_), should_release_objects);
}

void RequestGroup::return_unsent_requests() {
    if (!has_unsent_requests()) return;
    run_.complete_part(Completion::Scope::last_jobs, std::vector<JobResult>(objects_.size() - sent_count_), false);
    objects_.resize(sent_count_);
}

void RequestGroup::complete_run() {
    // The process goes on to other runs, so a late kill request for this run must not reach it.
    run_.stop_command = nullptr;
    run_.send_next_request = nullptr;
    run_.complete(take_results(objects_.size()));
}

}  // namespace ctq::worker
