#include "worker/runners/persistent_pool.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace ctq::worker {

PersistentPool::PersistentPool(WarningHandler warn, Sink echo_output, size_t max_idle_count)
    : state_{CrashLoopBackoff(std::move(warn)), std::move(echo_output)}, max_idle_count_(max_idle_count) {}

size_t PersistentPool::get_group_size(const Task& task, const std::string& task_name) const {
    const auto match = state_.group_sizers.find(task_name);
    return match == state_.group_sizers.end() || state_.tasks_with_surplus.contains(&task) ? 1 : match->second.size();
}

PersistentProcess* PersistentPool::find_process(const Run& run) {
    for (PersistentProcess& process : processes_) {
        if (!process.can_accept_run(run)) continue;
        if (!process.needs_replacement()) return &process;
        process.close_input();
    }
    return nullptr;
}

PersistentProcess& PersistentPool::start_process(const Run& run,
                                                 const PersistentProcess::TransportFactory& make_transport) {
    return processes_.emplace_back(run, state_, make_transport);
}

void PersistentPool::remove_process(PersistentProcess& process, CommandResult result) {
    process.on_exit(std::move(result));
    processes_.remove_if([&](const PersistentProcess& candidate) { return &candidate == &process; });
}

bool PersistentPool::confirm_answers() {
    for (PersistentProcess& process : processes_) {
        if (process.state() == PersistentProcess::State::idle && process.has_unconfirmed_answers())
            process.close_input();
    }
    return std::ranges::any_of(processes_, &PersistentProcess::has_unconfirmed_answers);
}

WaitStatus PersistentPool::poll_timers(Time store_time) {
    const auto now = os::SteadyClock::now();
    WaitStatus status = state_.backoff.get_wait_status(store_time);
    size_t idle_count = 0;
    for (PersistentProcess& process : std::views::reverse(processes_)) {
        if (const std::optional<Duration> delay = process.poll_group(now)) status.schedule_poll(store_time + *delay);
        if (process.state() != PersistentProcess::State::idle) continue;
        if (is_shutting_down_ || ++idle_count > max_idle_count_ || now >= process.idle_since() + idle_timeout)
            process.close_input();
    }
    return status;
}

}  // namespace ctq::worker
