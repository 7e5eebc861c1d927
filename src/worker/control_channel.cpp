#include "worker/control_channel.hpp"

#include <algorithm>
#include <utility>

namespace ctq::worker {
namespace {

/// How long an ended command stays published, so that `ctq tail` can read its last output.
constexpr Duration ended_command_retention = 600ms;

}  // namespace

ControlChannel::ControlChannel(Coordinator& coordinator, Scheduler& scheduler, LockHolder worker, WarningHandler warn)
    : scheduler_(scheduler),
      warn_(std::move(warn)),
      registry_(coordinator),
      registration_(coordinator, std::move(worker)) {}

Time ControlChannel::add_new_commands(Time now) {
    Time next_listing_at = infinite_future;
    scheduler_.for_each_run([&](const Run& run) {
        const Time started_at = run.jobs.front().state.running_since.value();
        // `started_at` is after `now` if the clock has been set back.
        if (started_at <= now && now < started_at + publish_delay) {
            next_listing_at = std::min(next_listing_at, started_at + publish_delay);
            return;
        }
        const auto [iterator, is_new] = published_commands_.try_emplace(run.output_tail.get());
        RunningCommand& command = iterator->second.command;
        if (is_new) {
            iterator->second.output = run.output_tail;
            command = {.run_id = run.id,
                       .queue = run.queue,
                       .task = std::string(run.jobs.front().task()),
                       .started_at = started_at,
                       .server = run.server,
                       .is_persistent = run.task->is_persistent};
        }
        // Jobs leave a group of requests as they are answered.
        const bool have_jobs_changed = command.entries.size() != run.jobs.size();
        if (have_jobs_changed) {
            command.entries.clear();
            for (const Job& job : run.jobs) command.entries.emplace_back(job.entry().line());
        }
        if (have_jobs_changed || command.pid != run.pid)
            next_publish_at_ = std::min(next_publish_at_, published_at_ + publish_delay);
        command.pid = run.pid;
        command.start_ticks = run.start_ticks;
    });
    return next_listing_at;
}

void ControlChannel::update_commands(Time now) {
    // Large batches make the value large, so the interval grows to limit writes to 5 MB a second.
    const Time earliest_publish_at =
        published_at_ + std::max(publish_interval, 1ms * static_cast<int64_t>(registration_.published_bytes() / 5000));
    const size_t removed_count =
        std::erase_if(published_commands_, [&](const auto& item) { return item.second.remove_at <= now; });
    if (removed_count > 0) next_publish_at_ = std::min(next_publish_at_, earliest_publish_at);
    for (auto& [key, published] : published_commands_) {
        const bool has_ended = published.output.use_count() == 1;
        if (has_ended == published.command.has_ended &&
            published.output->total_bytes == published.command.output.total_bytes)
            continue;
        published.command.output = *published.output;
        published.command.has_ended = has_ended;
        if (has_ended) published.remove_at = now + ended_command_retention;
        next_publish_at_ = std::min(next_publish_at_, earliest_publish_at);
    }
}

void ControlChannel::publish_commands(Time now) {
    std::vector<const RunningCommand*> commands;
    commands.reserve(published_commands_.size());
    for (const auto& [key, published] : published_commands_) commands.push_back(&published.command);
    const bool is_published = registration_.publish_commands(commands, now);
    published_at_ = now;
    next_publish_at_ = is_published ? infinite_future : now + publish_interval;
}

void ControlChannel::shift_deadlines(Duration step) {
    const auto shift_deadline = [step](Time& deadline) {
        if (deadline != infinite_past && deadline != infinite_future) deadline -= step;
    };
    for (Time* deadline : {&published_at_, &next_publish_at_, &next_kill_poll_at_}) shift_deadline(*deadline);
    for (auto& [key, published] : published_commands_) shift_deadline(published.remove_at);
}

WaitStatus ControlChannel::poll_timers(Time now) {
    if (now < polled_at_) shift_deadlines(polled_at_ - now);
    polled_at_ = now;
    if (scheduler_.running_count() == 0 && published_commands_.empty() && next_publish_at_ == infinite_future)
        return {};
    const Time next_listing_at = add_new_commands(now);
    update_commands(now);
    try {
        if (now >= next_kill_poll_at_ && !published_commands_.empty()) {
            next_kill_poll_at_ = now + publish_interval;
            for (const KillRequest& request : registry_.list_kill_requests()) scheduler_.kill_jobs(request);
        }
        if (now >= next_publish_at_) publish_commands(now);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::unavailable) throw;
        if (!error.is_resource_exhausted() && !std::exchange(has_warned_, true))
            warn_(fmt::format("{}; ctq tail and ctq kill may miss this worker's commands", error.what()));
        next_publish_at_ = now + 1s;
    }
    return {.next_poll_at = std::min({next_listing_at, next_publish_at_,
                                      published_commands_.empty() ? infinite_future : next_kill_poll_at_})};
}

}  // namespace ctq::worker
