#include "history/coverage.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "history/failed_list.hpp"
#include "history/reader.hpp"
#include "history/retraction.hpp"

namespace ctq::history {
namespace {

bool has_destructive_task(const SegmentStats& stats, const TaskEffects& effects) {
    return std::ranges::any_of(stats.group_by_task() | std::views::keys,
                               [&](const std::string& task) { return effects.get_effects(task).destructive; });
}

}  // namespace

void Coverage::TaskRecord::mark_unverified(Reason reason, Time time) {
    invalidation_reason = reason;
    invalidated_at = std::max(invalidated_at.value_or(time), time);
}

void Coverage::TaskRecord::merge(TaskRecord other) {
    const auto resolve_earlier_events = [](TaskRecord& record, std::optional<Time> success_time) {
        if (record.failed_at < success_time) record.failed_at.reset();
        if (record.invalidated_at < success_time) record.invalidated_at.reset();
    };
    resolve_earlier_events(*this, other.last_success);
    resolve_earlier_events(other, last_success);
    last_success = std::max(last_success, other.last_success);
    last_release = std::max(last_release, other.last_release);
    failed_at = std::max(failed_at, other.failed_at);
    if (other.invalidated_at && other.invalidated_at > invalidated_at)
        mark_unverified(other.invalidation_reason, *other.invalidated_at);
}

Coverage::Coverage(QueueInspector& store, const TaskEffects& effects, const Inventory& inventory, Scope scope,
                   const WarningHandler& warn)
    : effects_(effects), inventory_(inventory), scope_(std::move(scope)), now_(store.now()) {
    for (const std::string& queue : scope_.queues) {
        TaskRecords queue_records = read_queue(store, queue, warn);
        if (records_.empty()) {
            records_ = std::move(queue_records);
        } else {
            for (size_t i = 0; i < records_.size(); ++i) records_[i].merge(queue_records[i]);
        }
    }
    StringList other_queues = store.list_queues();
    std::erase_if(other_queues,
                  [this](const std::string& queue) { return std::ranges::contains(scope_.queues, queue); });
    store.inspect_queues(other_queues, QueueParts::history, [&](const std::string& queue) {
        try {
            apply_destructive_tasks(store, queue, warn);
        } catch (const Error& error) {
            warn(fmt::format("{}; a destructive task in queue {} would go unnoticed", error.what(), quote(queue)));
        }
    });
}

Coverage::TaskRecords Coverage::read_queue(QueueInspector& store, const std::string& queue,
                                           const WarningHandler& warn) const {
    TaskRecords records(inventory_.size() * scope_.tasks.size());
    const Time until = scope_.until.value_or(infinite_future);
    Reader reader(store, queue, {.until = until, .objects = inventory_.make_object_filter()}, warn);

    // The failed list outlives pruning. Its failures are applied first, so that a retained success resolves them.
    if (reader.may_lack_oldest_events()) {
        for_each_open_failure(store, queue, effects_, warn, [&](const Event& failure) {
            if (failure.time <= until) apply_event(records, failure, 0);
        });
    }
    std::map<uint64_t, Time> first_time_by_segment;
    while (const Event* event = reader.read_next()) {
        first_time_by_segment.try_emplace(first_time_by_segment.end(), reader.get_segment_number(), event->time);
        apply_event(records, *event, reader.get_segment_number());
    }

    // Lost events may include a failure of any object, so only a success after the last loss stands.
    if (!reader.problems().empty()) {
        const uint64_t last_damaged_segment =
            std::ranges::max(reader.problems(), {}, &IntegrityProblem::segment).segment;
        const auto next_segment = first_time_by_segment.upper_bound(last_damaged_segment);
        const Time loss_end = next_segment != first_time_by_segment.end() ? next_segment->second : infinite_future;
        for (TaskRecord& record : records) {
            if (record.success_segment <= last_damaged_segment)
                record.mark_unverified(Reason::incomplete_history, loss_end);
        }
    }
    for (const Gap& gap : reader.gaps()) {
        if (gap.from > until || gap.until < scope_.since) continue;
        for (TaskRecord& record : records) {
            if (record.last_success <= gap.until) record.mark_unverified(Reason::incomplete_history, gap.until);
        }
    }
    return records;
}

void Coverage::apply_event(TaskRecords& records, const Event& event, uint64_t segment_number) const {
    for (size_t task_index = 0; task_index < scope_.tasks.size(); ++task_index) {
        const auto evidence = classify_event(event, scope_.tasks[task_index], effects_);
        const auto object_index = evidence ? inventory_.find_index(event.entry) : std::nullopt;
        if (!evidence || !object_index) continue;
        TaskRecord& record = records[*object_index * scope_.tasks.size() + task_index];
        apply_evidence(record, *evidence, event.time, segment_number);
        // A record keeps only its latest success, so a retraction leaves it with none.
        if (event.reason == retracted_success_reason && event.task == scope_.tasks[task_index])
            record.last_success.reset();
    }
}

void Coverage::apply_evidence(TaskRecord& record, Evidence evidence, Time time, uint64_t segment_number) const {
    switch (evidence) {
        case Evidence::success:
            record.failed_at.reset();
            record.invalidated_at.reset();
            // The true time is unknown, so a success in any other queue takes precedence.
            if (time > now_ + max_clock_skew) return record.mark_unverified(Reason::future_time, epoch);
            record.last_success = time;
            record.success_segment = static_cast<uint32_t>(segment_number);
            return;
        case Evidence::release: record.last_release = time; return;
        case Evidence::failure: record.failed_at = time; return;
        case Evidence::error: return record.mark_unverified(Reason::error, time);
        case Evidence::destruction: return record.mark_unverified(Reason::destructive_task, time);
        case Evidence::inconclusive: return;
    }
}

void Coverage::apply_destructive_tasks(QueueInspector& store, const std::string& queue, const WarningHandler& warn) {
    Reader reader(store, queue,
                  {.since = scope_.since,
                   .until = scope_.until.value_or(infinite_future),
                   .objects = inventory_.make_object_filter(),
                   .matches_stats = [&](const SegmentStats& stats) { return has_destructive_task(stats, effects_); }},
                  warn);
    while (const Event* event = reader.read_next()) {
        const auto object_index = inventory_.find_index(event->entry);
        if (!object_index) continue;
        for (size_t task_index = 0; task_index < scope_.tasks.size(); ++task_index) {
            if (classify_event(*event, scope_.tasks[task_index], effects_) != Evidence::destruction) continue;
            TaskRecord& record = records_[*object_index * scope_.tasks.size() + task_index];
            if (record.last_success <= event->time) record.mark_unverified(Reason::destructive_task, event->time);
        }
    }
}

Coverage::Row Coverage::evaluate_record(const TaskRecord& record) const {
    const auto make_row = [&](State state, std::optional<Reason> reason = std::nullopt) {
        return Row{.state = state, .reason = reason, .last_success = record.last_success};
    };
    if (record.failed_at) return make_row(State::failed);
    if (record.invalidated_at) {
        const Reason reason = record.invalidation_reason;
        const bool has_run =
            record.last_success || record.last_release || reason == Reason::error || reason == Reason::future_time;
        return has_run ? make_row(State::unverified, reason) : make_row(State::never);
    }
    if (record.last_success >= scope_.since) return make_row(State::ok);
    if (record.last_release >= scope_.since || (record.last_release && !record.last_success))
        return make_row(State::unverified, Reason::released);
    return make_row(record.last_success ? State::overdue : State::never);
}

Coverage::Row Coverage::get_row(size_t index) const {
    const auto records = std::span(records_).subspan(index * scope_.tasks.size(), scope_.tasks.size());
    Row row = evaluate_record(records.front());
    for (const TaskRecord& record : records.subspan(1)) {
        const Row task_row = evaluate_record(record);
        const auto last_success = std::min(row.last_success, task_row.last_success);
        if (task_row.state > row.state) row = task_row;
        row.last_success = last_success;
    }
    row.object = inventory_.get_object(index);
    return row;
}

Coverage::StateCounts Coverage::count_by_state() const {
    StateCounts counts{};
    for (size_t i = 0; i < size(); ++i) ++counts.at(static_cast<size_t>(get_row(i).state));
    return counts;
}

}  // namespace ctq::history
