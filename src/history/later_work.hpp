#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ctq/queue_inspector.hpp"
#include "history/cancel_order.hpp"
#include "util/string_hash_map.hpp"

namespace ctq::history {

/// An entry that has failed or was cancelled, and the point at which it left its queue.
struct PastRequest {
    std::string line;
    /// Orders it only against the events of a queue for which `sequence` or `history_lengths` cannot tell.
    Time time;
    /// The sequence number of its event, or 0 if that is no longer in the history.
    uint64_t sequence = 0;
    /// `Event::history_lengths`, or null. All entries of one cancel share it.
    std::shared_ptr<const std::string> history_lengths;
    PrecedingEntries preceding{.is_complete = true};
    /// Set if it was delayed.
    std::optional<Time> due_at;
};

/// Work that running a past request again could undo.
struct SupersedingWork {
    std::string tasks;
    /// False if the history cannot show whether the work is newer than the request.
    bool is_order_known = true;
    /// True if the two conflict only because one of them has `affects_others`.
    bool may_be_other_object = false;
};

/// The work in all queues that has run since some requests left one queue, or is still pending.
///
/// Work conflicts with a request if their task lists differ, either is destructive, and they have the same object or
/// either has `affects_others`. Memory grows with the number of requests, and not with the amount of work.
class LaterWorkIndex {
public:
    /// Returns how many entries with a line of this hash are older than a request, besides its `preceding` ones.
    using OlderEntryCounter = std::function<size_t(uint64_t line_hash)>;

    LaterWorkIndex(QueueInspector& store, const TaskEffects& effects, const std::string& queue);

    /// Call this before `load_work` for each request that will be looked up.
    void add_request(const PastRequest& request);
    /// Reads the histories and the pending entries. An error in another queue is passed to `warn`.
    void load_work(const WarningHandler& warn);
    /// True if `load_work` has found a missing or changed segment, which may hide work.
    bool has_damaged_history() const { return has_damaged_history_; }

    std::optional<SupersedingWork> find_superseding_work(const PastRequest& request,
                                                         const OlderEntryCounter& count_older_entries = nullptr) const;
    /// True if a run of the same request started after the enqueue of `request` and succeeded, and no conflicting work
    /// follows it.
    bool has_standing_run(const PastRequest& request) const;
    /// Adds an entry that is about to be restored. It supersedes nothing, but no run that it conflicts with stands.
    void add_restored_entry(const Entry& entry);

private:
    using TaskList = std::pair<const std::string, TaskEffects::Effects>;

    /// The latest state of one entry.
    struct Work {
        enum class State : uint8_t {
            /// Still in the queue, and no task has succeeded.
            waiting,
            /// Still in the queue, after a task of its list has succeeded.
            advanced,
            succeeded,
            /// Has failed, or has left as a duplicate.
            left,
        };

        uint64_t line_hash = 0;
        /// `UINT64_MAX` for an entry that the scan has found.
        uint64_t sequence = UINT64_MAX;
        Time time = infinite_future;
        Time started_at;
        State state = State::waiting;
    };
    /// The latest work with one task list in one queue, oldest first. It keeps more than a request can have preceding
    /// entries, so if work was evicted, some of the rest is newer than every request that the evicted work follows.
    struct WorkGroup {
        size_t queue_index = 0;
        const TaskList* task_list = nullptr;
        std::vector<Work> latest_work;
    };
    using WorkGroups = std::vector<WorkGroup>;

    struct QueueRange {
        std::string name;
        /// The earliest point of any request in this queue's history, or unset if one has only a time.
        std::optional<uint64_t> after_sequence = UINT64_MAX;
    };
    static constexpr size_t own_queue_index = 0;
    /// The `queue_index` of the entries from `add_restored_entry`.
    static constexpr size_t restored_queue_index = SIZE_MAX;

    const TaskList& intern_task_list(std::string_view tasks);
    bool is_relevant(const Entry& entry);
    void load_queue(size_t queue_index, const WarningHandler& warn);
    void add_event(size_t queue_index, const Event& event);
    void add_work(size_t queue_index, const Entry& entry, const Work& work);
    /// Visits the groups that `entry` belongs to, and creates them if necessary.
    void for_each_own_group(size_t queue_index, const Entry& entry, const std::function<void(WorkGroup&)>& visit_group);

    std::optional<uint64_t> find_sequence(const PastRequest& request, size_t queue_index) const;
    std::vector<Work> get_later_work(const PastRequest& request, const WorkGroup& group) const;
    /// Returns the groups that conflict with `entry`.
    std::vector<const WorkGroup*> find_conflicting_groups(const Entry& entry) const;
    const WorkGroups& get_object_groups(std::string_view object) const;
    /// Returns the sequence number of the last successful run that started after the enqueue of `request`.
    std::optional<uint64_t> find_successful_run(const PastRequest& request) const;

    QueueInspector& store_;
    const TaskEffects& effects_;
    std::vector<QueueRange> queues_;
    Time earliest_time_ = infinite_future;
    /// The `history_lengths` of the last request, which need not be parsed again.
    std::optional<std::shared_ptr<const std::string>> last_history_lengths_;
    /// The union of the effects of all requests.
    TaskEffects::Effects request_effects_;
    bool has_damaged_history_ = false;

    std::map<std::string, TaskEffects::Effects, std::less<>> task_lists_;
    /// Maps each request's object to its index in `groups_by_object_`.
    StringHashMap object_indexes_;
    std::vector<WorkGroups> groups_by_object_;
    /// The work on all objects that may conflict through `affects_others`.
    WorkGroups cross_object_groups_;
};

}  // namespace ctq::history
