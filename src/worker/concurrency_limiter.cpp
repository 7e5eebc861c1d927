#include "worker/concurrency_limiter.hpp"

#include <algorithm>

namespace ctq::worker {
namespace {

/// Two pipes, the liveness locks of a barrier and of a slot, and one more file or pipe.
constexpr size_t descriptors_per_command = 7;
/// The queue's directories, format file, liveness lock, journal and history, and a few queue files.
constexpr size_t descriptors_per_queue = 11;
/// For the barrier log, and for the files that a compaction or an ssh login opens temporarily.
constexpr size_t reserved_descriptors = 16;

}  // namespace

bool ConcurrencyLimiter::has_descriptors(size_t running_count, size_t open_queue_count) const {
    if (running_count == 0 && open_queue_count <= 1) return true;
    const size_t required_count =
        (running_count + 1) * descriptors_per_command + open_queue_count * descriptors_per_queue + reserved_descriptors;
    return required_count <= descriptor_limit_;
}

void ConcurrencyLimiter::on_descriptor_shortage() {
    report_shortage("the limit on open files (ulimit -n) has been reached");
}

void ConcurrencyLimiter::on_resource_shortage(const Error& error, size_t running_count, Time now) {
    report_shortage(error.what());
    // Halving leaves processes and memory for the commands' own children.
    slot_limit_ = std::max<size_t>(running_count / 2, 1);
    next_increase_at_ = now + 5s;
    // Without a running command, no completion would trigger the next start, so a timer does.
    if (running_count == 0) paused_until_ = now + 100ms;
}

void ConcurrencyLimiter::on_run_started(Time now) {
    if (slot_limit_ == max_slots_ || now < next_increase_at_) return;
    ++slot_limit_;
    next_increase_at_ = now + 1s;
}

WaitStatus ConcurrencyLimiter::poll_timers(Time now) const {
    if (now > paused_until_) return {};
    return {.next_poll_at = paused_until_ + 1ms,
            .blockers = {{.kind = Blocker::Kind::resource_shortage,
                          .reason = "no command could be started: " + shortage_reason_}}};
}

void ConcurrencyLimiter::report_shortage(const std::string& reason) {
    if (shortage_reason_.empty())
        warn_(reason + "; running fewer commands at once; this does not count as an attempt for any entry");
    shortage_reason_ = reason;
}

}  // namespace ctq::worker
