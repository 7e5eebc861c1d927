#include "worker/runners/ssh/ssh_session.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cassert>
#include <utility>

#include "util/text.hpp"

namespace ctq::worker {
namespace {

/// Once the script has finished, ssh exits by itself, unless a daemon of the command has kept its output open.
constexpr Duration ssh_exit_timeout = 200ms;
constexpr Duration no_poll_needed = 24h;

}  // namespace

SshSession::SshSession(const RunnerContext& context, const Task& task, std::string server,
                       const StringList& ssh_arguments, RemoteCommand command)
    : context_(context),
      task_(task),
      server_(std::move(server)),
      command_(std::move(command)),
      output_(command_.make_end_marker()),
      ready_deadline_(os::SteadyClock::now() + command_.heartbeat_timeout) {
    ssh_pid_ = context_.supervisor.start_child({
        .spawn_options = {.program = task.program, .arguments = ssh_arguments},
        .on_stdout = [this](std::string_view bytes) { on_output_(output_.extract_output(bytes)); },
        .on_stderr = [this](std::string_view bytes) { on_ssh_stderr(bytes); },
        .on_exit =
            [this](CommandResult result) {
                ssh_result_ = std::move(result);
                state_ = State::exited;
            },
        .stop_message = std::string(stop_message),
    });
    context_.supervisor.with_child(ssh_pid_, [&](ChildProcess& ssh) { ssh.write_stdin(command_.make_script()); });
}

void SshSession::on_ssh_stderr(std::string_view bytes) {
    remote_status_.parse_stderr(bytes);
    if (current_run_ != nullptr) current_run_->pid = remote_status_.pid;
}

bool SshSession::is_running() const {
    return !has_exited() && !remote_status_.has_ended() && context_.supervisor.is_child_running(ssh_pid_);
}

void SshSession::begin_run(Run& run) {
    assert(current_run_ == nullptr);
    current_run_ = &run;
    run.pid = remote_status_.pid;
    // The run may outlive this session, so the callback must not refer to it.
    run.stop_command = [&supervisor = context_.supervisor, pid = ssh_pid_] {
        supervisor.with_child(pid, &ChildProcess::request_stop);
    };
    context_.supervisor.with_child(ssh_pid_, [&](ChildProcess& ssh) { ssh.set_timeout(task_.timeout); });
}

void SshSession::send_requests(std::string_view request_lines, Duration timeout) {
    context_.supervisor.with_child(ssh_pid_, [&](ChildProcess& ssh) { ssh.set_timeout(timeout); });
    for (; !request_lines.empty(); ++request_count_)
        unsent_requests_.append(1, request_prefix).append(consume_token(request_lines, '\n')).push_back('\n');
}

void SshSession::end_run() {
    assert(current_run_ != nullptr);
    context_.supervisor.with_child(ssh_pid_, [](ChildProcess& ssh) { ssh.set_timeout(0ms); });
    std::exchange(current_run_, nullptr)->barrier_guard->extend_until(std::nullopt);
}

void SshSession::close_input(std::optional<Duration> timeout) {
    context_.supervisor.with_child(ssh_pid_, [&](ChildProcess& ssh) {
        ssh.write_stdin(end_of_input_message);
        if (timeout) ssh.set_timeout(std::max(*timeout, command_.grace_period));
    });
}

void SshSession::request_stop() {
    context_.supervisor.with_child(ssh_pid_, &ChildProcess::request_stop);
}

Duration SshSession::poll_timers(os::SteadyClock::time_point now) {
    assert(!has_exited());
    if (state_ == State::awaiting_ready && remote_status_.is_ready) state_ = State::ready;
    if (state_ != State::closing && remote_status_.has_ended() && output_.has_ended())
        begin_closing(now + ssh_exit_timeout);
    if (state_ == State::awaiting_ready && now >= ready_deadline_) begin_closing(now);

    if (state_ == State::closing || current_run_ == nullptr) return no_poll_needed;
    if (state_ == State::awaiting_ready) return std::chrono::ceil<Duration>(ready_deadline_ - now);
    advance_run(*current_run_, now);
    return std::chrono::ceil<Duration>(next_extension_at_ - now);
}

void SshSession::begin_closing(os::SteadyClock::time_point kill_deadline) {
    state_ = State::closing;
    context_.supervisor.with_child(ssh_pid_, [&](ChildProcess& ssh) { ssh.schedule_kill(kill_deadline); });
}

void SshSession::advance_run(Run& run, os::SteadyClock::time_point now) {
    // The barrier is extended before the command sees the object, so it outlives the command even if this worker dies
    // at any later point. Heartbeats continue until the next extension, hence the additional interval.
    if (!run.is_started || now >= next_extension_at_) {
        run.barrier_guard->extend_until(context_.store.now() + command_.get_termination_bound() +
                                        get_heartbeat_interval() + 1s);
        next_extension_at_ = now + get_heartbeat_interval();
    }
    if (std::exchange(run.is_started, true) && !has_unsent_request()) return;
    context_.supervisor.with_child(ssh_pid_, [&](ChildProcess& ssh) {
        if (!std::exchange(is_command_started_, true)) {
            ssh.write_stdin(start_message);
            ssh.start_heartbeat(heartbeat_message, get_heartbeat_interval());
        }
        ssh.write_stdin(std::exchange(unsent_requests_, {}));
    });
}

CommandResult SshSession::make_result() const {
    assert(has_exited());
    if (!is_command_started_) return {.is_stopped = true};
    CommandResult result = ssh_result_;
    if (remote_status_.exit_status) {
        result = {.exit_code = *remote_status_.exit_status};
    } else if (!result.is_terminated) {
        result.termination_reason = fmt::format("lost the connection to {}", server_);
    }
    // Without the script's final report, a request that was sent must be assumed to have been read.
    const bool is_reported_unread =
        remote_status_.has_ended() &&
        (!remote_status_.is_input_consumed || remote_status_.forwarded_request_count != request_count_);
    result.is_input_consumed = !has_unsent_request() && !is_reported_unread;
    return result;
}

void SshSession::release_barrier_extension() const {
    assert(current_run_ != nullptr);
    assert(remote_status_.has_ended());
    const Run& run = *current_run_;
    run.barrier_guard->extend_until(std::nullopt);
    if (remote_status_.surviving_pids.empty()) return;
    const LockHolder holder = make_survivor_holder(context_, remote_status_.surviving_pids, server_);
    context_.warn(
        fmt::format("{}: cannot terminate {}, so the object stays barred; once it has exited: ctq barrier exit {}",
                    run.format_description(), holder.description, quote_for_shell(run.jobs.front().entry().object())));
    run.barrier_guard->detach_from_process(holder);
}

}  // namespace ctq::worker
