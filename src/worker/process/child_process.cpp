#include "worker/process/child_process.hpp"

#include <algorithm>
#include <cassert>
#include <csignal>

#include "util/duration.hpp"

namespace ctq::worker {
namespace {

/// The interval for polling descendants. They need not be the worker's children, so their exit may raise no SIGCHLD.
constexpr Duration poll_interval = 20ms;
/// A process that still exists this long after SIGKILL is reported as a survivor.
constexpr Duration kill_timeout = 1s;

}  // namespace

ChildProcess::ChildProcess(ChildSpec spec, int64_t run_id, Duration grace_period)
    : spec_(std::move(spec)), grace_period_(grace_period) {
    os::SpawnOptions spawn_options = std::move(spec_.spawn_options);
    const auto add_stream = [&] {
        const os::Pipe& pipe = streams_.emplace_back(Stream{os::Pipe::open()}).pipe;
        os::make_nonblocking(pipe.read_end);
        return pipe.write_end.descriptor();
    };
    spawn_options.stdout_fd = add_stream();
    spawn_options.stderr_fd = spec_.on_stderr ? add_stream() : spawn_options.stdout_fd;
    os::Pipe stdin_pipe;
    if (!spec_.stop_message.empty() || spec_.is_persistent) {
        stdin_pipe = os::Pipe::open();
        os::make_nonblocking(stdin_pipe.write_end);
        stdin_writer_ = std::move(stdin_pipe.write_end);
        spawn_options.stdin_fd = stdin_pipe.read_end.descriptor();
    }
    spawn_options.creates_session = true;
    spawn_options.run_id = run_id;
    process_tree_.environment_marker = spawn_options.environment.emplace_back(os::format_run_marker(run_id));

    process_tree_.leader_pid = os::spawn_process(spawn_options);
    process_tree_.start_ticks = os::get_boot_ticks();
    if (spec_.is_persistent) stdin_reader_ = std::move(stdin_pipe.read_end);
    set_timeout(spec_.timeout);
}

void ChildProcess::set_timeout(Duration timeout) {
    if (state_ != State::running) return;
    spec_.timeout = timeout;
    deadline_ = timeout > 0ms ? os::SteadyClock::now() + timeout : Instant::max();
}

void ChildProcess::close_stdin() {
    stdin_writer_ = {};
    stdin_buffer_.clear();
}

bool ChildProcess::Stream::read_into_buffer(std::string& buffer) {
    const size_t byte_count = pipe.read_end.read_some(buffer);
    buffered_output.append(buffer.data(), byte_count);
    return byte_count > 0;
}

void ChildProcess::read_output_of_answers(std::string& buffer) {
    const std::string& answers = streams_.front().buffered_output;
    if (spec_.is_persistent && answers.find('\n') != answers.rfind('\n')) streams_.back().read_into_buffer(buffer);
}

void ChildProcess::write_stdin(std::string_view bytes) {
    stdin_buffer_ += bytes;
    flush_stdin(os::SteadyClock::now());
}

void ChildProcess::start_heartbeat(std::string_view message, Duration interval) {
    heartbeat_message_ = message;
    heartbeat_interval_ = interval;
    next_heartbeat_at_ = os::SteadyClock::now() + interval;
}

ChildProcess::Instant ChildProcess::flush_stdin(Instant now) {
    if (now >= next_heartbeat_at_) {
        if (stdin_buffer_.empty()) stdin_buffer_ = heartbeat_message_;
        next_heartbeat_at_ = now + heartbeat_interval_;
    }
    if (!stdin_buffer_.empty()) stdin_buffer_.erase(0, stdin_writer_.write_some(stdin_buffer_));
    return stdin_buffer_.empty() ? next_heartbeat_at_ : now + 2ms;
}

void ChildProcess::schedule_kill(Instant deadline) {
    if (state_ > State::terminating) return;
    state_ = State::terminating;
    deadline_ = deadline;
}

bool ChildProcess::has_live_processes() {
    // The known processes are checked first, which is cheaper than a scan. `start_ticks` detects a reused pid.
    const auto is_alive = [](const os::ProcessInfo& process) {
        const auto current = os::read_process_info(process.pid);
        return current && !current->has_exited() && current->start_ticks == process.start_ticks;
    };
    if (std::ranges::any_of(process_tree_.known_processes, is_alive)) return true;
    signal_process_tree(0);
    return !process_tree_.known_processes.empty();
}

void ChildProcess::signal_process_tree(int signal_number) {
    if (process_tree_.pipe_inodes.empty()) {
        for (const Stream& stream : streams_)
            process_tree_.pipe_inodes.push_back(stream.pipe.read_end.get_status().inode);
    }
    process_tree_.known_processes = os::find_process_tree(process_tree_);
    if (signal_number != 0)
        os::signal_process_tree(process_tree_.leader_pid, process_tree_.known_processes, signal_number);
}

void ChildProcess::record_exit(const os::ExitStatus& status, const std::function<bool()>& has_adopted_children) {
    exit_status_ = status;
    const bool is_success =
        status.signal == 0 && (status.code == 0 || std::ranges::contains(spec_.success_codes, status.code));
    // The worker is the subreaper of orphaned descendants. If it has adopted none, the scan of /proc is unnecessary.
    if (spec_.is_helper || !spec_.stop_message.empty() || (is_success && state_ == State::running) ||
        !has_adopted_children()) {
        state_ = State::finished;
    } else if (state_ == State::running) {
        escalate_termination(os::SteadyClock::now());
    }
}

void ChildProcess::request_stop() {
    if (state_ == State::running) result_.is_stopped = result_.is_terminated = true;
    if (state_ < State::killing) escalate_termination(os::SteadyClock::now());
}

void ChildProcess::extend_deadline(os::SteadyClock::duration extension) {
    if (deadline_ != Instant::max()) deadline_ += extension;
}

void ChildProcess::escalate_termination(Instant now) {
    if (state_ == State::running && !spec_.stop_message.empty()) {
        next_heartbeat_at_ = Instant::max();
        write_stdin(spec_.stop_message);
        state_ = State::terminating;
        // The receiver applies the grace period itself, and needs additional time to report the result.
        deadline_ = now + grace_period_ + 5s;
    } else if (state_ == State::running) {
        signal_process_tree(SIGTERM);
        // A stopped process handles SIGTERM only once it continues.
        os::signal_process_tree(process_tree_.leader_pid, process_tree_.known_processes, SIGCONT);
        state_ = State::terminating;
        deadline_ = now + grace_period_;
    } else if (state_ == State::terminating) {
        signal_process_tree(SIGKILL);
        state_ = State::killing;
        deadline_ = now + kill_timeout;
    } else {
        signal_process_tree(SIGKILL);
        for (const os::ProcessInfo& process : process_tree_.known_processes)
            result_.surviving_pids.push_back(process.pid);
        state_ = State::finished;
    }
}

ChildProcess::Instant ChildProcess::process_timers(Instant now) {
    if (state_ != State::finished && exit_status_ && !has_live_processes()) state_ = State::finished;
    if (state_ == State::finished) return Instant::max();
    if (now >= deadline_) {
        result_.is_terminated |= state_ == State::running;
        escalate_termination(now);
    } else if (state_ == State::killing) {
        // A process may have been forked between the last scan and the last SIGKILL.
        signal_process_tree(SIGKILL);
    }
    return std::min({deadline_, flush_stdin(now), exit_status_ ? now + poll_interval : Instant::max()});
}

void ChildProcess::deliver_output(size_t stream_index, std::string_view bytes) const {
    const Sink& sink = stream_index == 0 ? spec_.on_stdout : spec_.on_stderr;
    if (!bytes.empty()) sink(bytes);
}

void ChildProcess::deliver_result(bool is_terminated_by_watchdog) {
    assert(is_finished());
    // The exit status of a command that the watchdog has signalled says nothing about its entry.
    result_.is_stopped |= is_terminated_by_watchdog;
    if (exit_status_) result_.exit_code = exit_status_->code;
    if (exit_status_ && exit_status_->signal != 0) result_.termination_reason = exit_status_->to_string();
    if (result_.is_terminated) result_.termination_reason = "timed out after " + format_duration(spec_.timeout);
    result_.is_input_consumed = is_input_consumed();
    spec_.on_exit(std::move(result_));
}

}  // namespace ctq::worker
