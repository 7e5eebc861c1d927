#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "ctq/blocker.hpp"
#include "ctq/consumer.hpp"
#include "util/schedule.hpp"

namespace ctq::worker {

/// The queues that a worker serves, in the order in which it claims from them.
///
/// An error in one queue does not affect the others. That queue starts nothing until its retry time, and its consumer
/// is replaced once its runs have ended.
///
/// With many queues, one that has nothing to start is parked. It is then not polled until it changes, its deadline
/// passes, or there is capacity for its ready jobs.
class QueueSet {
public:
    struct Settings {
        int64_t priority = 0;
        FilterRules rules;
        std::optional<TimeWindow> window;
    };
    struct Queue {
        std::string name;
        Settings settings;
        /// Null before the first claim, and between an error and the retry.
        std::unique_ptr<QueueConsumer> consumer;
        size_t run_count = 0;
        bool is_served_this_round = false;
        std::optional<Error> error;
        /// Set by the first `poll_timers` after `error`.
        std::optional<Time> retry_at;
        /// True after an error, in which `consumer` may have lost track of its claims.
        bool needs_new_consumer = false;
        /// The values of `sequence_counter_` at the latest successful claim, and when the queue was opened.
        uint64_t last_served_sequence = 0;
        uint64_t open_sequence = 0;
        /// Set if the latest claim returned no job: the keys of the ready jobs for which there was no capacity.
        std::optional<std::vector<BatchKey>> rejected_keys;
        /// Set while the queue is parked: its status at that time.
        std::optional<WaitStatus> parked_status;

        bool is_outside_window(Time now) const { return settings.window && !settings.window->is_open(now); }
        bool has_open_files() const { return consumer && consumer->has_open_files(); }
    };
    using ConsumerOpener = std::function<std::unique_ptr<QueueConsumer>(const std::string& queue)>;
    using SettingsGetter = std::function<Settings(const std::string& queue)>;

    /// A queue is retried `retry_delay` after an error, or never if that is unset.
    QueueSet(ConsumerOpener make_consumer, std::optional<Duration> retry_delay)
        : make_consumer_(std::move(make_consumer)), retry_delay_(retry_delay) {}

    /// Marks the queue `name` as possibly changed. If it is new, adds it with the result of `get_settings`.
    void mark_queue_changed(const std::string& name, const SettingsGetter& get_settings);
    void reconfigure_queues(const SettingsGetter& get_settings);
    /// Forgets the queues that have no active run and are not in the result of `list_queues`. It calls that only
    /// when the number of queues has doubled, which makes the amortized cost constant.
    void remove_deleted_queues(const std::function<std::vector<std::string>()>& list_queues);

    /// Returns the unparked queues by descending priority, and round robin within a priority. It first unparks one
    /// queue for each batch key that `has_capacity` accepts. The result is valid until a queue is parked or unparked.
    const std::vector<Queue*>& get_queues_in_order(
        Time now, const std::function<bool(const Queue&, const BatchKey&)>& has_capacity);
    /// Calls `operation` and stores an `Error` from it in `queue.error`. Rethrows it if the store is unavailable.
    static void run_guarded(Queue& queue, const std::function<void()>& operation);

    /// Returns the number of queues with open files, as of the latest `claim_jobs` or `poll_timers`.
    size_t open_queue_count() const { return open_queues_.size(); }
    /// Claims jobs from `queue`, creating its consumer if necessary. Returns no job while the queue waits for a retry
    /// or is outside its window.
    Claim claim_jobs(Queue& queue, const FreeSlotCounter& get_claim_limit, Time now);
    /// Writes the buffered outcomes of the queue `name`. Returns false if another process blocks that.
    bool flush_queue(const std::string& name) {
        const auto queue = queues_.find(name);
        return queue == queues_.end() || !queue->second.consumer || queue->second.consumer->flush();
    }
    /// Closes the least recently opened queue that has no active run. Returns false if there is none.
    bool close_oldest_idle_queue();

    /// Polls the unparked consumers and returns the merged status of all queues, with `Blocker::queue` set. Only if
    /// `has_free_slot` is true does it include claim deadlines, as they would otherwise cause a busy loop.
    WaitStatus poll_timers(Time now, bool has_free_slot);
    /// Closes every queue. No run may be active. Returns false if another process blocks one of them.
    bool close_all_queues();

private:
    /// Orders parked queues: highest priority first, then least recently served.
    using Rank = std::tuple<int64_t, uint64_t, Queue*>;
    static Rank get_rank(Queue& queue) { return {-queue.settings.priority, queue.last_served_sequence, &queue}; }

    WaitStatus poll_queue(Queue& queue, Time now);
    void park_queue(Queue& queue, const WaitStatus& status);
    void unpark_queue(Queue& queue);
    void unpark_due_queues(Time now);

    ConsumerOpener make_consumer_;
    std::optional<Duration> retry_delay_;
    std::map<std::string, Queue> queues_;
    /// The queues that are not parked.
    std::vector<Queue*> active_queues_;
    /// For each batch key, the parked queues that have ready jobs with it.
    std::map<BatchKey, std::set<Rank>> parked_queues_;
    /// The earliest deadline of each parked queue.
    std::set<std::pair<Time, Queue*>> timers_;
    /// The number of queues after the last `remove_deleted_queues` that listed them.
    size_t verified_queue_count_ = 0;
    uint64_t parked_job_count_ = 0;
    uint64_t sequence_counter_ = 0;
    /// By `Queue::open_sequence`.
    std::set<std::pair<uint64_t, Queue*>> open_queues_;
    Time round_ends_at_ = infinite_past;
    bool is_sorted_ = true;
};

}  // namespace ctq::worker
