#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ctq/entry.hpp"
#include "ctq/event.hpp"
#include "ctq/time.hpp"

namespace ctq {

/// The stored attempt state of an entry, which survives a worker's exit.
struct JobState {
    /// True once a task has started or is starting. A later equal request is then not a duplicate of this entry.
    bool is_started = false;
    /// The index in the entry's task list of the task to run next.
    uint32_t task_index = 0;
    /// The attempts at the task at `task_index`, incremented before each one starts.
    uint32_t attempt_count = 0;
    /// The end of the back-off, or a delayed entry's due time.
    std::optional<Time> retry_at;
    /// Set while an attempt runs. If it is set on a newly claimed job, the previous worker died.
    std::optional<Time> running_since;
    /// The maximum size of the entry's next batch after a batch with it has failed, or 0 for no limit.
    uint32_t batch_limit = 0;
    /// The server on which the entry's earlier tasks ran.
    std::string server;
    /// True if an earlier task failed and the rest of the task list still runs.
    bool has_failed = false;
    /// True if an earlier task failed on items of the container, which are on the failed list by themselves.
    bool has_failed_items = false;
    /// An encoded `ItemProgress` while the task continues item by item on a container, and otherwise empty.
    std::string item_progress;

    bool operator==(const JobState&) const = default;
};

/// Returns the `batch_limit` for the jobs of a failed batch.
inline uint32_t halve_batch_size(size_t batch_size) {
    return static_cast<uint32_t>((batch_size + 1) / 2);
}

/// Updates `state` to what must be stored before an attempt, in case the worker dies: a single job has then used the
/// attempt, and a batch is halved.
inline void begin_attempt(JobState& state, size_t batch_size, Time now) {
    state.is_started = true;
    state.running_since = now;
    state.retry_at.reset();
    if (batch_size > 1) {
        state.batch_limit = halve_batch_size(batch_size);
    } else {
        ++state.attempt_count;
    }
}

/// An entry that a worker has claimed. It is the first pending entry for its object.
class Job {
public:
    Job(const Entry& entry, JobState state, uint64_t id)
        : state(std::move(state)), id(id), line_(entry.line()), fields_(entry) {}

    Entry entry() const { return fields_.rebase(line_.data()); }
    std::string_view task() const { return entry().get_task(state.task_index); }

    JobState state;
    /// Identifies the entry within the scan or consumer that returned it.
    uint64_t id;
    /// For an acknowledged job: the offset in `EncodedEvents::history` at which its last event ends, or 0.
    size_t event_end_offset = 0;

private:
    std::string line_;
    Entry fields_;
};

/// Returns views of the objects of `jobs`.
inline std::vector<std::string_view> get_objects(std::span<const Job> jobs) {
    std::vector<std::string_view> objects;
    objects.reserve(jobs.size());
    for (const Job& job : jobs) objects.push_back(job.entry().object());
    return objects;
}

/// Calls `visit_group` with each run of adjacent jobs that have an equal `state`.
template <class Visitor>
void for_each_equal_state_group(std::span<const Job> jobs, Visitor visit_group) {
    while (!jobs.empty()) {
        size_t group_size = 1;
        while (group_size < jobs.size() && jobs[group_size].state == jobs.front().state) ++group_size;
        visit_group(jobs.first(group_size));
        jobs = jobs.subspan(group_size);
    }
}

/// The fields that the jobs of one batch share. They alone determine whether a job can start.
struct BatchKey {
    std::string task;
    std::string server;
    uint32_t batch_limit = 0;
    uint32_t attempt_count = 0;
    /// True if the last worker died while it ran the job, and that was not the first attempt.
    bool is_crash_suspect = false;

    static BatchKey from_job(const Entry& entry, const JobState& state) {
        return {std::string(entry.get_task(state.task_index)), state.server, state.batch_limit, state.attempt_count,
                state.running_since.has_value() && state.attempt_count > 1};
    }
    auto operator<=>(const BatchKey&) const = default;
};

/// An entry that a scan visits, with its state.
struct ScannedEntry {
    Entry entry;
    /// Identifies the entry within the scan or consumer that returned it.
    uint64_t id = 0;
    /// Null until a worker has claimed the entry.
    const JobState* job_state = nullptr;
    /// True if DSpace has locked the entry's file, so that it can be neither delivered nor removed.
    bool is_locked = false;
    /// True if a live worker is running a command for the entry.
    bool is_running = false;
    /// True if the entry joins the queue only at `job_state->retry_at`.
    bool is_delayed = false;
    /// True if a file that DSpace has locked names the same object, so that the entry must not be delivered yet.
    bool is_withheld = false;
    /// Set by the visitor of a `Reservation`, for an entry that `release --remove` is to remove.
    bool is_delivered = false;
    /// True if the entry was in the queue before its original started, so that it stays a duplicate until that ends.
    bool is_attached = false;
    /// True if the entry was cancelled while its command ran. It never starts again, and has no duplicates.
    bool is_cancelled = false;
    /// Set with `is_delivered`: a number from 1 that an original shares with its duplicates, or 0 if it is unknown.
    uint32_t delivery_number = 0;
    /// When the entry joined the queue, whatever its ticket field says; for a delayed entry, its due time. It is
    /// `infinite_future` if the store has no record of it, or the scan was not asked for it.
    Time enqueued_at = infinite_future;
};

}  // namespace ctq
