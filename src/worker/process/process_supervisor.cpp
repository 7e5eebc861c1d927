#include "worker/process/process_supervisor.hpp"

#include <algorithm>
#include <cassert>
#include <csignal>
#include <utility>

namespace ctq::worker {
namespace {

/// How long the event loop may be blocked before the standby thread takes over, and that thread's poll interval.
constexpr Duration standby_delay = 200ms;
constexpr Duration standby_interval = 10ms;
/// The watchdog's additional capacity, for persistent processes that occupy no slot.
constexpr size_t max_idle_commands = 1024;
/// The limit on output that the standby thread buffers. Beyond it, the commands' writes block.
constexpr size_t max_buffered_output_bytes = size_t{64} << 20;
/// The number of reads after a command's exit, enough to drain the largest pipe. A descendant may keep writing, so
/// there may never be an end of file.
constexpr int max_final_reads = 16;

}  // namespace

os::SignalReader block_worker_signals() {
    return {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGTSTP};
}

ProcessSupervisor::ProcessSupervisor(size_t max_commands, const Timings& timings, const os::SignalReader& signals,
                                     std::function<std::optional<Duration>()> get_lease_remaining)
    : grace_period_(timings.termination_grace),
      signals_(signals),
      get_lease_remaining_(std::move(get_lease_remaining)),
      null_device_(os::File::open_input("/dev/null")),
      next_run_id_(static_cast<int64_t>(os::generate_random_number() >> 2)),
      read_buffer_(size_t{64} * 1024, '\0'),
      last_wait_ended_at_(os::SteadyClock::now()) {
    if (get_lease_remaining_()) watchdog_.emplace(max_commands + max_idle_commands, timings.get_watchdog_grace());
    os::set_child_subreaper();
    standby_thread_ = std::thread([this] { run_standby_thread(); });
}

ProcessSupervisor::~ProcessSupervisor() {
    {
        const Lock lock(mutex_);
        is_shutting_down_ = true;
    }
    standby_wakeup_.notify_one();
    standby_thread_.join();
    for (const ChildProcess& child : children_) os::signal_group(child.pid(), SIGTERM);
}

pid_t ProcessSupervisor::start_child(ChildSpec spec) {
    if (spec.spawn_options.stdin_fd < 0) spec.spawn_options.stdin_fd = null_device_.descriptor();
    if (watchdog_ && !spec.is_helper) {
        watchdog_->extend_deadline(*get_lease_remaining_());
        spec.spawn_options.watchdog = &*watchdog_;
    }
    const Lock lock(mutex_);
    const auto start_time = os::SteadyClock::now();
    ChildProcess& child = children_.emplace_back(std::move(spec), next_run_id_++, grace_period_);
    next_timer_at_ = std::min(next_timer_at_, child.process_timers(start_time));
    return child.pid();
}

void ProcessSupervisor::with_child(pid_t pid, const std::function<void(ChildProcess&)>& action) {
    const Lock lock(mutex_);
    const auto now = reap_if_timer_due(lock);
    for (ChildProcess& child : children_) {
        if (child.pid() != pid || child.is_finished()) continue;
        action(child);
        next_timer_at_ = std::min(next_timer_at_, child.process_timers(now));
    }
}

bool ProcessSupervisor::is_child_running(pid_t pid) {
    bool is_running = false;
    with_child(pid, [&](ChildProcess& child) { is_running = child.is_running(); });
    return is_running;
}

void ProcessSupervisor::terminate_helper(pid_t helper_pid) {
    const Lock lock(mutex_);
    children_.remove_if([&](const ChildProcess& child) {
        if (child.pid() == helper_pid && !child.is_finished()) os::signal_group(helper_pid, SIGTERM);
        return child.pid() == helper_pid;
    });
}

void ProcessSupervisor::stop_commands() {
    const Lock lock(mutex_);
    request_stop_of_commands(lock);
}

bool ProcessSupervisor::has_commands() {
    const Lock lock(mutex_);
    return std::ranges::any_of(children_, [](const ChildProcess& child) { return !child.is_helper(); });
}

ProcessSupervisor::StopRequests ProcessSupervisor::get_stop_requests() {
    const Lock lock(mutex_);
    has_new_stop_request_ = false;
    return stop_requests_;
}

void ProcessSupervisor::request_stop_of_commands(const Lock& lock) {
    assert(lock.owns_lock());
    reap_children(lock);
    for (ChildProcess& child : children_) {
        if (!child.is_helper()) child.request_stop();
    }
    next_timer_at_ = os::SteadyClock::now();
}

/// Handles SIGTSTP. The commands are in their own sessions, so the terminal's signal has not reached them.
void ProcessSupervisor::suspend_with_commands([[maybe_unused]] const Lock& lock) {
    assert(lock.owns_lock());
    const auto signal_commands = [&](int signal_number) {
        for (ChildProcess& child : children_) {
            if (!child.is_helper() && !child.is_finished()) child.signal_process_tree(signal_number);
        }
    };
    const auto suspended_at = os::SteadyClock::now();
    signal_commands(SIGSTOP);
    os::suspend_process();
    signal_commands(SIGCONT);
    for (ChildProcess& child : children_) child.extend_deadline(os::SteadyClock::now() - suspended_at);
    if (last_wait_ended_at_) last_wait_ended_at_ = os::SteadyClock::now();
}

void ProcessSupervisor::handle_signals(const Lock& lock) {
    assert(lock.owns_lock());
    while (const auto signal_info = signals_.read_signal()) {
        if (signal_info->number == SIGCHLD) {
            reap_children(lock);
        } else if (signal_info->number == SIGTSTP) {
            suspend_with_commands(lock);
        } else {
            stop_requests_ = {stop_requests_.count + 1, signal_info->number};
            if (stop_requests_.count > 1) request_stop_of_commands(lock);
            has_new_stop_request_ = true;
        }
    }
}

void ProcessSupervisor::reap_children([[maybe_unused]] const Lock& lock) {
    assert(lock.owns_lock());
    const auto has_adopted_children = [this] {
        std::vector<int64_t> child_pids = os::list_child_pids();
        for (const ChildProcess& child : children_) std::erase(child_pids, child.pid());
        if (watchdog_) std::erase(child_pids, watchdog_->pid());
        return !child_pids.empty();
    };
    while (const auto exit_status = os::reap_child()) {
        for (ChildProcess& child : children_) {
            if (child.pid() == exit_status->pid && !child.is_finished())
                child.record_exit(*exit_status, has_adopted_children);
        }
    }
}

/// Returns the current time, after reaping if a deadline has passed. If the worker was delayed, a command may have
/// exited before its deadline, and must not be reported as timed out.
ChildProcess::Instant ProcessSupervisor::reap_if_timer_due(const Lock& lock) {
    assert(lock.owns_lock());
    const auto now = os::SteadyClock::now();
    if (now >= next_timer_at_) reap_children(lock);
    return now;
}

void ProcessSupervisor::process_timers(const Lock& lock) {
    assert(lock.owns_lock());
    const auto now = reap_if_timer_due(lock);
    next_timer_at_ = ChildProcess::Instant::max();
    for (ChildProcess& child : children_) next_timer_at_ = std::min(next_timer_at_, child.process_timers(now));
}

bool ProcessSupervisor::wait_for_events(int readable_fd, const std::vector<int>& writable_fds, Duration timeout) {
    if (watchdog_) watchdog_->extend_deadline(*get_lease_remaining_());
    Lock lock(mutex_);
    last_wait_ended_at_.reset();
    std::vector<int> descriptors{readable_fd, signals_.descriptor()};
    std::vector<ChildProcess::Stream*> streams;
    for (ChildProcess& child : children_) {
        for (ChildProcess::Stream& stream : child.streams()) {
            streams.push_back(&stream);
            descriptors.push_back(stream.pipe.read_end.descriptor());
            if (!stream.buffered_output.empty()) timeout = 0ms;
        }
        if (child.is_finished()) timeout = 0ms;
    }
    if (has_new_stop_request_) timeout = 0ms;
    const auto now = os::SteadyClock::now();
    timeout = std::min(timeout, std::chrono::ceil<Duration>(std::min(next_timer_at_, now + 24h) - now));
    lock.unlock();
    const std::vector<bool> is_readable = os::wait_readable(descriptors, timeout, writable_fds);
    lock.lock();

    // One read for each stream, so that a command with unlimited output cannot starve the others.
    for (size_t i = 0; i < streams.size(); ++i) {
        if (is_readable[2 + i]) streams[i]->read_into_buffer(read_buffer_);
    }
    for (ChildProcess& child : children_) child.read_output_of_answers(read_buffer_);
    if (is_readable[1]) handle_signals(lock);
    process_timers(lock);
    last_wait_ended_at_ = os::SteadyClock::now();
    if (is_standby_parked_) standby_wakeup_.notify_one();
    invoke_callbacks(lock);
    return is_readable[0];
}

/// Releases `lock` during each callback, which may call back into the supervisor. Only the event loop's thread adds and
/// removes children, so the iterator stays valid.
void ProcessSupervisor::invoke_callbacks(Lock& lock) {
    for (auto child = children_.begin(); child != children_.end();) {
        // Sampled before the final reads. A child that the standby thread finishes during a callback waits for the next
        // call, so none of its output is lost.
        const bool is_finished = child->is_finished();
        for (size_t delivery_index = 0; delivery_index < child->streams().size(); ++delivery_index) {
            const size_t stream_index = child->get_stream_index(delivery_index);
            ChildProcess::Stream& stream = child->streams()[stream_index];
            for (int read_count = 0;
                 is_finished && read_count < max_final_reads && stream.read_into_buffer(read_buffer_); ++read_count) {
            }
            if (stream.buffered_output.empty()) continue;
            const std::string bytes = std::exchange(stream.buffered_output, {});
            lock.unlock();
            child->deliver_output(stream_index, bytes);
            lock.lock();
        }
        if (!is_finished) {
            ++child;
            continue;
        }
        std::list<ChildProcess> finished_child;
        finished_child.splice(finished_child.end(), children_, child++);
        lock.unlock();
        finished_child.front().deliver_result(watchdog_ && !finished_child.front().is_helper() &&
                                              !watchdog_->unregister_process(finished_child.front().pid()));
        lock.lock();
    }
}

void ProcessSupervisor::supervise_in_standby(const Lock& lock) {
    try {
        size_t buffered_bytes = 0;
        for (ChildProcess& child : children_) {
            for (ChildProcess::Stream& stream : child.streams()) {
                if (buffered_bytes + stream.buffered_output.size() < max_buffered_output_bytes)
                    stream.read_into_buffer(read_buffer_);
                buffered_bytes += stream.buffered_output.size();
            }
        }
        handle_signals(lock);
        process_timers(lock);
    } catch (const std::exception&) {
        // An exception that left this thread would abort the worker. The steps run again in the next round, and then in
        // `wait_for_events`, which reports an error that persists. The due timer replaces a SIGCHLD that was consumed.
        next_timer_at_ = os::SteadyClock::now();
    }
}

void ProcessSupervisor::run_standby_thread() {
    Lock lock(mutex_);
    auto exit_deadline = ChildProcess::Instant::max();
    while (!is_shutting_down_) {
        const auto now = os::SteadyClock::now();
        if (!last_wait_ended_at_ || now < *last_wait_ended_at_ + standby_delay) {
            // While the event loop waits, this thread is parked, so that an idle worker has no periodic wake-ups.
            is_standby_parked_ = !last_wait_ended_at_;
            if (is_standby_parked_) standby_wakeup_.wait(lock);
            is_standby_parked_ = false;
            standby_wakeup_.wait_for(lock, standby_delay, [this] { return is_shutting_down_; });
            exit_deadline = ChildProcess::Instant::max();
            continue;
        }
        supervise_in_standby(lock);
        // After a second stop signal, and once the commands have exited, the worker stops waiting for a blocked store.
        // The stores are crash-safe, so this is as safe as SIGKILL.
        const bool are_commands_finished = std::ranges::all_of(
            children_, [](const ChildProcess& child) { return child.is_helper() || child.is_finished(); });
        if (stop_requests_.count > 1 && are_commands_finished) exit_deadline = std::min(exit_deadline, now + 700ms);
        if (now >= exit_deadline) os::raise_default_signal(stop_requests_.last_signal);
        standby_wakeup_.wait_for(lock, standby_interval);
    }
}

}  // namespace ctq::worker
