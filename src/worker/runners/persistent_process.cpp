#include "worker/runners/persistent_process.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cassert>
#include <utility>

#include "util/text.hpp"
#include "worker/attempts.hpp"

namespace ctq::worker {

namespace {

constexpr size_t max_answer_bytes = size_t{1} << 20;
/// Bounds the memory for unconfirmed answers, and the work that a surplus answer repeats.
constexpr size_t max_unconfirmed_answers = 100'000;
/// Bounds the requests that wait behind a slow one, which cannot be taken back from the process.
constexpr size_t max_pipelined_requests = 16;
constexpr size_t max_named_group_size = 512;
/// Each result of such a group is stored by itself, which moves the remaining jobs of the run.
constexpr size_t max_unnamed_group_size = 32;
/// A group that is still running after this time has stalled.
constexpr Duration stall_timeout = 50ms;

size_t count_answer_lines(std::string_view lines) {
    size_t answer_count = 0;
    while (!lines.empty()) answer_count += parse_persistent_answer(consume_token(lines, '\n'), "") ? 1 : 0;
    return answer_count;
}

std::string describe_surplus(std::string_view output) {
    return fmt::format("it printed {}, which is more than one answer for each object that it has read", quote(output));
}

}  // namespace

PersistentProcess::PersistentProcess(const Run& run, PersistentPoolState& pool_state,
                                     const TransportFactory& make_transport)
    : task_(*run.task),
      task_name_(run.jobs.front().task()),
      queue_(run.queue),
      slot_number_(run.slot_number),
      pool_state_(pool_state),
      group_sizer_(pool_state.group_sizers[task_name_]),
      completion_queue_(*run.completion_queue),
      transport_(make_transport(*this)) {}

bool PersistentProcess::needs_replacement() const {
    return state_ == State::idle &&
           (unconfirmed_answers_.size() >= max_unconfirmed_answers || transport_->has_program_changed());
}

bool PersistentProcess::is_serving_task(const Task& task, std::string_view task_name) const {
    return &task_ == &task && task_name_ == task_name;
}

bool PersistentProcess::can_accept_run(const Run& run) const {
    return is_serving_task(*run.task, run.jobs.front().task()) && queue_ == run.queue &&
           (slot_number_ == run.slot_number || !task_.command.has_slot()) && is_available();
}

void PersistentProcess::start_run(Run& run) {
    assert(state_ == State::idle);
    transport_->begin_run(run);
    group_.emplace(run);
    group_started_at_ = os::SteadyClock::now();
    has_group_stalled_ = false;
    state_ = State::busy;
    send_requests();
}

void PersistentProcess::send_requests() {
    const size_t max_pending_count = has_named_answer_ && !has_request_output_ ? max_pipelined_requests : 1;
    transport_->send_requests(group_.value().take_request_lines(max_pending_count), task_.timeout);
    requested_at_ = os::SteadyClock::now();
}

std::optional<Duration> PersistentProcess::poll_group(os::SteadyClock::time_point now) {
    if (!group_ || !group_->has_several_requests() || has_group_stalled_) return std::nullopt;
    if (const auto deadline = group_started_at_ + stall_timeout; now < deadline)
        return std::chrono::ceil<Duration>(deadline - now);
    has_group_stalled_ = true;
    // The delay may also be the worker's own, or the start-up of the process.
    if (has_answered_ && now > requested_at_ + GroupSizer::target_duration) group_sizer_.record_stall();
    if (group_->pending_count() > 0) {
        group_->return_unsent_requests();
        group_->submit_first_results(true);
    } else if (state_ == State::busy) {
        finish_run();
    }
    // The event loop must store the completions before it waits.
    return 0ms;
}

void PersistentProcess::close_input() {
    assert(state_ == State::idle);
    state_ = State::closing;
    // If the answers are shifted, the process is still working on the last object, and needs time to reveal that.
    transport_->close_input(has_unconfirmed_answers() ? 2 * max_response_time_ : 0ms);
}

void PersistentProcess::on_stderr(std::string_view bytes) {
    has_request_output_ |= has_answered_;
    if (count_pending_requests() > 0) group_.value().append_output(bytes);
    pool_state_.echo_output(bytes);
}

void PersistentProcess::on_stdout(std::string_view bytes) {
    if (state_ == State::failed) return;
    answer_buffer_ += bytes;
    const bool is_complete = bytes.contains('\n') || answer_buffer_.size() > max_answer_bytes;
    if (state_ == State::closing || state_ == State::verifying) {
        if (is_complete) process_final_output();
    } else if (group_ && group_->is_pipelined()) {
        if (is_complete) process_pipelined_answers();
    } else if (is_complete || count_pending_requests() == 0) {
        process_single_answer();
    }
}

void PersistentProcess::process_pipelined_answers() {
    RequestGroup& group = group_.value();
    std::string_view lines = std::string_view(answer_buffer_).substr(0, answer_buffer_.rfind('\n') + 1);
    if (!lines.empty()) group.begin_results(static_cast<size_t>(std::ranges::count(lines, '\n')));
    for (const size_t line_bytes = lines.size(); !lines.empty();) {
        const std::string_view line = consume_token(lines, '\n');
        const auto match = group.match_named_answer(line);
        if (!match) return fail_protocol(fmt::format("it answered {}, which names no pending object", quote(line)));
        group.set_result(match->first, make_answer_result(match->second));
        if (lines.empty()) answer_buffer_.erase(0, line_bytes);
    }
    if (answer_buffer_.size() > max_answer_bytes) return fail_protocol(describe_surplus(answer_buffer_));
    advance_group();
}

void PersistentProcess::process_single_answer() {
    using enum PersistentAnswer::Kind;
    const size_t newline_index = answer_buffer_.find('\n');
    const bool has_request = count_pending_requests() > 0;
    const std::string_view object = has_request ? group_.value().get_oldest_object() : std::string_view();
    const auto answer = parse_persistent_answer(std::string_view(answer_buffer_).substr(0, newline_index), object);
    const bool is_answer_expected = has_request && transport_->is_input_consumed();
    const bool has_more_output = newline_index != std::string::npos && newline_index + 1 < answer_buffer_.size();
    if ((has_more_output || !is_answer_expected) &&
        count_answer_lines(answer_buffer_) > (is_answer_expected ? 1U : 0U)) {
        on_surplus_answer();
        return fail_protocol(describe_surplus(answer_buffer_));
    }
    if (newline_index == std::string::npos || !answer) {
        return fail_protocol(fmt::format(
            "it answered {}, but an answer must be an exit code from 0 to 255, a tab and the object, optionally with a "
            "tab and a message",
            quote(answer_buffer_)));
    }
    if (has_more_output) return fail_protocol(describe_surplus(answer_buffer_));
    if (answer->kind == names_other_object || (answer->kind == unnamed && has_named_answer_)) {
        on_surplus_answer();
        return fail_protocol(
            fmt::format("it answered {}, which does not name the object {}", quote(answer_buffer_), quote(object)));
    }
    answer_buffer_.clear();
    if (answer->kind == names_request || !pool_state_.tasks_with_surplus.contains(&task_))
        return accept_single_answer(*answer);
    withheld_answer_ = answer;
    state_ = State::verifying;
    transport_->close_input(std::nullopt);
}

void PersistentProcess::process_final_output() {
    const size_t line_end =
        answer_buffer_.size() > max_answer_bytes ? answer_buffer_.size() : answer_buffer_.rfind('\n') + 1;
    const std::string lines = answer_buffer_.substr(0, line_end);
    answer_buffer_.erase(0, line_end);
    if (count_answer_lines(lines) == 0) return;
    on_surplus_answer();
    // A closing process has no request to fail, and may still be cleaning up.
    if (state_ == State::verifying) fail_protocol(describe_surplus(lines));
}

JobResult PersistentProcess::make_answer_result(const PersistentAnswer& answer) const {
    JobResult result = make_single_job_result(task_, {.exit_code = answer.exit_code});
    if (!answer.message.empty()) result.reason.append(result.reason.empty() ? "" : ": ").append(answer.message);
    return result;
}

void PersistentProcess::accept_single_answer(const PersistentAnswer& answer) {
    RequestGroup& group = group_.value();
    JobResult result = make_answer_result(answer);
    if (!std::exchange(has_answered_, true)) pool_state_.backoff.reset_failures(task_);
    has_named_answer_ = answer.kind == PersistentAnswer::Kind::names_request;
    if (!has_named_answer_) {
        // The jobs of earlier unnamed answers had left the run before this request was sent.
        const Job& job = group.run().jobs.front();
        const bool is_retried = result.outcome == Outcome::later ||
                                (result.outcome == Outcome::error && job.state.attempt_count < task_.max_attempts);
        if (!is_retried)
            unconfirmed_answers_.emplace_back(std::string(job.entry().line()), result.outcome.value(),
                                              job.state.running_since.value_or(epoch));
        max_response_time_ =
            std::max(max_response_time_, std::chrono::ceil<Duration>(os::SteadyClock::now() - requested_at_));
    }
    group.begin_results(1);
    group.set_result(group.get_oldest_index(), std::move(result));
    advance_group();
}

void PersistentProcess::advance_group() {
    RequestGroup& group = group_.value();
    if (group.pending_count() == 0 && !group.has_unsent_requests()) return finish_run();
    // The timeout may have expired while the worker was blocked. `on_exit` then completes the run.
    if (!transport_->is_running()) return;
    if (has_group_stalled_ || !has_named_answer_) group.submit_first_results(has_group_stalled_);
    if (has_named_answer_) return send_requests();
    group.run().send_next_request = [this] {
        if (state_ == State::busy) send_requests();
    };
}

void PersistentProcess::finish_run() {
    state_ = State::idle;
    idle_since_ = os::SteadyClock::now();
    if (!has_group_stalled_) {
        group_sizer_.record_group(group_.value().result_count(), idle_since_ - group_started_at_,
                                  has_named_answer_ ? max_named_group_size : max_unnamed_group_size);
    }
    // The run is completed first, because `end_run` may write to the store, and a failure there must not lose the
    // answers.
    group_.value().complete_run();
    group_.reset();
    transport_->end_run();
}

void PersistentProcess::on_surplus_answer() {
    pool_state_.tasks_with_surplus.insert(&task_);
    if (!has_unconfirmed_answers()) return;
    has_retracted_answers_ = true;
    completion_queue_.push_retraction({queue_, task_name_, std::exchange(unconfirmed_answers_, {})});
}

void PersistentProcess::fail_protocol(const std::string& description) {
    state_ = State::failed;
    protocol_error_ = description + "; any other output must go to standard error";
    transport_->request_stop();
}

void PersistentProcess::on_exit(CommandResult result) {
    // A process that has answered a request without reading it has given one answer too many.
    const bool are_all_answered = count_pending_requests() == 0 || state_ == State::verifying;
    if (are_all_answered && !result.is_input_consumed) on_surplus_answer();
    if (!group_) return;
    if (group_->pending_count() > 0) {
        JobResult job_result = make_exit_result(std::move(result));
        group_->begin_results(1);
        group_->set_result(group_->get_oldest_index(), std::move(job_result));
    }
    group_sizer_.reset_size();
    group_->complete_run();
    group_.reset();
}

JobResult PersistentProcess::make_exit_result(CommandResult exit_result) {
    const RequestGroup& group = group_.value();
    const bool has_exited_normally = exit_result.termination_reason.empty() && exit_result.exit_code == 0;
    // Any of the pipelined requests may have caused a protocol error, and a process may exit after any answer. The
    // oldest request then runs again by itself, which shows whether it is the cause.
    if (group.is_pipelined() && (state_ == State::failed || has_exited_normally)) return {.batch_limit = 1};

    // A process that has answered before and then times out is hung, whether or not it read the request.
    const bool is_request_unread = group.pending_count() == 1 && !exit_result.is_stopped &&
                                   !exit_result.is_input_consumed && !(has_answered_ && exit_result.is_terminated);
    if (state_ == State::verifying) {
        if (!exit_result.is_terminated && !exit_result.is_stopped && exit_result.is_input_consumed)
            return make_answer_result(withheld_answer_.value());
        exit_result.termination_reason =
            fmt::format("its answer could not be verified, as its process did not read the object and exit ({})",
                        exit_result.describe_exit());
    } else if (state_ == State::failed) {
        // The entry runs again in a process of its own, which shows whether it is the cause.
        if (has_retracted_answers_) return {};
        exit_result = {.termination_reason = protocol_error_};
    } else if (is_request_unread) {
        // A process may exit after any answer. Only one that never answered has failed to start.
        if (has_answered_) return {};
        std::string reason = fmt::format("the command of task {} read no object ({})\n{}", quote(task_name_),
                                         exit_result.describe_exit(), indent_lines(group.get_output(), "    | "));
        reason.pop_back();
        pool_state_.backoff.record_failure(task_, reason);
        return {};
    } else if (exit_result.is_terminated) {
        exit_result.termination_reason +=
            " with no answer; a persistent command must flush its output after each line, as it may be buffered";
    } else {
        exit_result.termination_reason =
            fmt::format("its process exited with no answer ({})", exit_result.describe_exit());
    }
    return make_single_job_result(task_, std::move(exit_result));
}

}  // namespace ctq::worker
