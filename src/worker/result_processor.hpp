#pragma once

#include <functional>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "history/event_log.hpp"
#include "os/system.hpp"
#include "worker/active_run.hpp"

namespace ctq::worker {

/// Receives each event of a job as it is encoded, before it is stored.
using EventHandler = std::function<void(const std::string& queue, const Event&)>;

/// The changes to a queue that result from a run.
struct JobUpdates {
    /// Jobs that leave the queue.
    std::vector<Job> acknowledged;
    /// Jobs that stay in the queue, with their new state.
    std::vector<Job> requeued;
    /// Jobs that have advanced to the next task of their task list, and may continue without a new claim.
    std::vector<Job> advanced;
    EncodedEvents events;
};

/// Converts results into job states and encoded events, which the scheduler then stores.
class ResultProcessor {
public:
    /// `seed` initializes the jitter of back-offs.
    ResultProcessor(EventHandler on_event, uint32_t seed) : on_event_(std::move(on_event)), rng_(seed) {}

    /// Applies the results in `completion` to their jobs, and moves those from `active` into the return value.
    JobUpdates process_results(ActiveRun& active, Completion& completion);
    /// Fails each of `jobs` that cannot start, and moves it into the return value: its task is not in `tasks`, it used
    /// its last attempt under a worker that died, or it cannot be passed to the command. `jobs` have the same task.
    JobUpdates fail_unrunnable_jobs(const std::string& queue, const TaskTable& tasks, std::vector<Job>& jobs,
                                    Clock& clock);

private:
    /// A *plain* event is the success, without any text, of an entry's only task. Within one run, such events differ
    /// only in their entries and in these fields: the time, the start, the run time and the attempt.
    using PlainEventFields = std::tuple<Time, std::optional<Time>, std::chrono::microseconds, uint32_t>;

    void process_job_result(ActiveRun& active, Completion& completion, size_t job_index, size_t result_index,
                            JobUpdates& updates);
    /// `event` has the fields that the item shares with the event of `entry`.
    void append_item_event(const std::string& queue, const Entry& entry, Event event, const ItemResult& item_result,
                           EncodedEvents& events);
    /// Like `append_event`, but it does not encode the fields of a batch's plain events again for each.
    void append_job_event(const std::string& queue, const Event& event, EncodedEvents& events);
    void append_event(const std::string& queue, const Event& event, EncodedEvents& events);

    EventHandler on_event_;
    std::minstd_rand rng_;
    std::string host_name_ = os::get_host_name();
    /// Appends to the history events of the `JobUpdates` that a public method is building.
    std::optional<EventEncoder> history_encoder_;
    /// Set if the last event in `history_encoder_` is a plain one.
    std::optional<PlainEventFields> last_plain_event_;
};

}  // namespace ctq::worker
