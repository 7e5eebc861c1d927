#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ctq/queue_inspector.hpp"
#include "history/evidence.hpp"
#include "history/inventory.hpp"
#include "util/text.hpp"

namespace ctq::history {

/// The state of each object of an inventory with respect to some tasks.
///
/// Within a queue, events are ordered by sequence number. Only their times can order the events of different queues.
class Coverage {
public:
    /// From best to worst.
    enum class State { ok, overdue, unverified, never, failed };
    static constexpr std::array<std::string_view, 5> state_names{"ok", "overdue", "unverified", "never", "failed"};
    /// Indexed by `State`.
    using StateCounts = std::array<uint64_t, state_names.size()>;

    /// Why an object is `unverified`.
    enum class Reason : uint8_t { released, error, destructive_task, incomplete_history, future_time };
    static constexpr std::array<std::string_view, 5> reason_names{"released", "error", "destructive_task",
                                                                  "incomplete_history", "future_time"};

    /// With several tasks, an object has the worst of their states, and the earliest of their last successes.
    struct Row {
        /// In its stored form.
        std::string_view object;
        State state = State::ok;
        /// Set if `state` is `unverified`.
        std::optional<Reason> reason;
        std::optional<Time> last_success;
    };

    struct Scope {
        StringList queues;
        /// At least one.
        StringList tasks;
        /// A success is recent from this time on.
        Time since;
        /// If set, later events are ignored.
        std::optional<Time> until;
    };

    /// Reads the histories of `scope.queues`, and searches all other queues for destructive tasks. `inventory` must
    /// outlive this object.
    Coverage(QueueInspector& store, const TaskEffects& effects, const Inventory& inventory, Scope scope,
             const WarningHandler& warn);

    const Inventory& inventory() const { return inventory_; }
    const Scope& scope() const { return scope_; }
    size_t size() const { return inventory_.size(); }
    /// `index` is an index into the inventory.
    Row get_row(size_t index) const;
    StateCounts count_by_state() const;

private:
    /// What is known about one task on one object.
    struct TaskRecord {
        std::optional<Time> last_success;
        std::optional<Time> last_release;
        /// The time of the latest failure since `last_success`.
        std::optional<Time> failed_at;
        /// The time of the latest other event since `last_success` that invalidates it, for `invalidation_reason`.
        std::optional<Time> invalidated_at;
        Reason invalidation_reason = Reason::error;
        /// The number of the segment that contains `last_success`.
        uint32_t success_segment = 0;

        void mark_unverified(Reason reason, Time time);
        /// Combines the records of two queues. A success resolves only what is strictly earlier in the other queue.
        void merge(TaskRecord other);
    };
    /// For each object, one record for each task.
    using TaskRecords = std::vector<TaskRecord>;

    TaskRecords read_queue(QueueInspector& store, const std::string& queue, const WarningHandler& warn) const;
    void apply_event(TaskRecords& records, const Event& event, uint64_t segment_number) const;
    void apply_evidence(TaskRecord& record, Evidence evidence, Time time, uint64_t segment_number) const;
    void apply_destructive_tasks(QueueInspector& store, const std::string& queue, const WarningHandler& warn);
    Row evaluate_record(const TaskRecord& record) const;

    TaskEffects effects_;
    const Inventory& inventory_;
    Scope scope_;
    Time now_;
    TaskRecords records_;
};

inline std::string_view to_string(Coverage::State state) {
    return Coverage::state_names.at(static_cast<size_t>(state));
}

inline std::string_view to_string(Coverage::Reason reason) {
    return Coverage::reason_names.at(static_cast<size_t>(reason));
}

}  // namespace ctq::history
