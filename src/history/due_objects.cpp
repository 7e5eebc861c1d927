#include "history/due_objects.hpp"

#include <algorithm>
#include <utility>

#include "entry/task_list.hpp"
#include "history/evidence.hpp"
#include "history/reader.hpp"

namespace ctq::history {
namespace {

class DueObjectSearch {
public:
    DueObjectSearch(const TaskEffects& effects, const Inventory& inventory, const RollingAudit& audit, Time now)
        : effects_(effects),
          inventory_(inventory),
          audit_(audit),
          now_(now),
          task_states_(inventory.size() * audit.tasks.size()),
          last_attempt_sequences_(inventory.size()) {}

    void mark_pending(const Entry& entry) {
        const auto object_index = inventory_.find_index(entry);
        if (!object_index) return;
        for (size_t task_index = 0; task_index < audit_.tasks.size(); ++task_index) {
            if (std::ranges::contains(split_task_list(entry.tasks()), audit_.tasks[task_index]))
                task_states_[*object_index * audit_.tasks.size() + task_index].is_pending = true;
        }
    }

    /// Reads the segments that may have events since `audit_.since`, which determine the objects that are due.
    void read_recent_segments(Reader& reader) {
        while (reader.load_previous_segment()) {
            std::optional<uint64_t> first_sequence;
            while (const Event* event = reader.read_next_in_segment()) {
                if (!first_sequence) first_sequence = event->sequence;
                apply_event(*event);
            }
            if (first_sequence && reader.problems().empty()) first_intact_sequence_ = *first_sequence;
        }
        for (size_t object_index = 0; object_index < inventory_.size(); ++object_index) {
            if (is_due(object_index)) due_indexes_.push_back(object_index);
        }
    }

    /// Reads older segments, which only determine the order of the due objects that have no attempt so far.
    void read_old_segments(Reader& reader) {
        std::vector<size_t> unseen_indexes = due_indexes_;
        for (;;) {
            std::erase_if(unseen_indexes, [&](size_t index) { return last_attempt_sequences_[index] != 0; });
            const bool can_filter = unseen_indexes.size() <= max_filtered_object_count;
            // If all of them are returned anyway, their order is not worth reading every segment.
            if (unseen_indexes.empty() || (!can_filter && unseen_indexes.size() <= audit_.max_object_count)) return;
            Query query;
            if (can_filter) {
                for (const size_t index : unseen_indexes) query.objects.emplace(inventory_.get_object(index));
            }
            reader.set_query(std::move(query));
            if (!reader.load_previous_segment()) return;
            while (const Event* event = reader.read_next_in_segment()) apply_event(*event);
        }
    }

    std::vector<std::string_view> select_objects() {
        std::ranges::stable_sort(due_indexes_, {}, [&](size_t index) { return last_attempt_sequences_[index]; });
        std::vector<std::string_view> objects(std::min(audit_.max_object_count, due_indexes_.size()));
        for (size_t i = 0; i < objects.size(); ++i) objects[i] = inventory_.get_object(due_indexes_[i]);
        return objects;
    }

private:
    struct TaskState {
        /// The sequence number of the latest conclusive event, or 0.
        uint64_t sequence = 0;
        /// True if that event is a recent success or release.
        bool is_done = false;
        bool is_pending = false;
    };

    /// Events may be applied in any order.
    void apply_event(const Event& event) {
        for (size_t task_index = 0; task_index < audit_.tasks.size(); ++task_index) {
            const auto evidence = classify_event(event, audit_.tasks[task_index], effects_);
            const auto object_index = evidence ? inventory_.find_index(event.entry) : std::nullopt;
            if (!object_index) continue;
            uint64_t& last_attempt_sequence = last_attempt_sequences_[*object_index];
            if (evidence != Evidence::destruction)
                last_attempt_sequence = std::max(last_attempt_sequence, event.sequence);

            TaskState& state = task_states_[*object_index * audit_.tasks.size() + task_index];
            if (evidence == Evidence::inconclusive || event.sequence < state.sequence) continue;
            const bool is_recent = event.time >= audit_.since && event.time <= now_ + max_clock_skew;
            state.sequence = event.sequence;
            state.is_done = is_recent && (evidence == Evidence::success || evidence == Evidence::release);
        }
    }

    bool is_due(size_t object_index) const {
        const auto states = std::span(task_states_).subspan(object_index * audit_.tasks.size(), audit_.tasks.size());
        return std::ranges::any_of(states, [&](const TaskState& state) {
            return !state.is_pending && (!state.is_done || state.sequence < first_intact_sequence_);
        });
    }

    const TaskEffects& effects_;
    const Inventory& inventory_;
    const RollingAudit& audit_;
    Time now_;
    /// For each object, one state for each task.
    std::vector<TaskState> task_states_;
    /// By object. It is 0 until an attempt is found.
    std::vector<uint64_t> last_attempt_sequences_;
    /// No event from this sequence number on has been lost or changed.
    uint64_t first_intact_sequence_ = UINT64_MAX;
    std::vector<size_t> due_indexes_;
};

}  // namespace

std::vector<std::string_view> find_due_objects(QueueInspector& store, const TaskEffects& effects,
                                               const Inventory& inventory, const RollingAudit& audit,
                                               const WarningHandler& warn) {
    DueObjectSearch search(effects, inventory, audit, store.now());
    // The queue is scanned before the history, so an entry that finishes meanwhile is found in at least one of them.
    store.scan_pending_and_delayed(audit.queue, [&](std::span<ScannedEntry> block) {
        for (const ScannedEntry& pending : block) search.mark_pending(pending.entry);
        return true;
    });
    Reader reader(store, audit.queue,
                  {.since = audit.since, .objects = inventory.make_object_filter(), .is_since_approximate = true},
                  warn);
    search.read_recent_segments(reader);
    search.read_old_segments(reader);
    return search.select_objects();
}

}  // namespace ctq::history
