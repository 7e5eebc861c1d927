#include "history/incidents.hpp"

#include <iterator>
#include <utility>

#include "history/evidence.hpp"
#include "history/failed_list.hpp"
#include "history/reader.hpp"

namespace ctq::history {
namespace {

Incident make_incident(const std::string& queue, const Event& failure) {
    Incident incident{.queue = queue, .failed_at = failure.time, .comment = std::string(failure.comment)};
    append_event_record(incident.record, failure);
    incident.record.pop_back();
    return incident;
}

/// Returns the state of an unresolved incident after `event`, which is a later event of the same request.
Resolution get_next_resolution(Resolution current, const Event& event) {
    if (is_final_failure(event)) return Resolution::failed_again;
    if (event.outcome == Outcome::retried) return event.detail == EventDetail::undo ? current : Resolution::retrying;
    if (event.outcome == Outcome::released) return Resolution::open;
    if (event.outcome == Outcome::cancelled) {
        const bool ends_incident = event.detail == EventDetail::dismissal || current == Resolution::retrying;
        return ends_incident ? Resolution::dismissed : current;
    }
    if (!event.is_task_outcome()) return current;
    // In format 2, the result for an item of a collection has a single task, and never the state `finished`.
    const bool is_finished = event.entry_state == EntryState::finished;
    if (event.outcome == Outcome::success && (is_finished || event.task == event.entry.tasks()))
        return Resolution::succeeded;
    return is_finished ? Resolution::inconclusive : current;
}

void update_incident(Incident& incident, const Event& event) {
    const Resolution resolution = get_next_resolution(incident.resolution, event);
    if (std::exchange(incident.resolution, resolution) == resolution) return;
    if (resolution > Resolution::retrying) incident.resolved_at = event.time;
    if (event.outcome == Outcome::retried || event.outcome == Outcome::cancelled) incident.resolved_by = event.account;
    // The comment of a kill belongs to the next incident.
    if (!event.comment.empty() && resolution != Resolution::failed_again)
        incident.comment.append(incident.comment.empty() ? "" : "; ").append(event.comment);
}

bool may_contain_failure(const SegmentStats& stats) {
    const OutcomeCounts counts = stats.sum_counts();
    return counts.get_count(Outcome::fail) + counts.get_count(Outcome::error) + counts.get_count(Outcome::killed) > 0;
}

void append_queue_incidents(std::vector<Incident>& incidents, QueueInspector& store, const TaskEffects& effects,
                            const std::string& queue, const IncidentQuery& query, const WarningHandler& warn) {
    const auto is_selected = [&](const Event& failure, Time since) {
        return failure.time >= since && failure.time <= query.until &&
               (!query.matches_failure || query.matches_failure(failure));
    };
    const auto first_index = static_cast<ptrdiff_t>(incidents.size());
    // Maps each request that has an incident to the index of the latest.
    StringHashMap latest_indexes;
    size_t unresolved_count = 0;
    const auto matches_stats = [&](const SegmentStats& stats) {
        return unresolved_count > 0 || may_contain_failure(stats);
    };
    Reader reader(store, queue, {.since = query.since, .matches_stats = matches_stats, .is_since_approximate = true},
                  warn);
    while (const Event* event = reader.read_next()) {
        if (!event->has_entry()) continue;
        const std::string_view request = event->entry.get_dedup_key();
        const uint32_t* latest_index = unresolved_count > 0 ? latest_indexes.find(request) : nullptr;
        if (latest_index != nullptr && !incidents[*latest_index].is_resolved()) {
            update_incident(incidents[*latest_index], *event);
            if (incidents[*latest_index].is_resolved()) --unresolved_count;
        }
        if (!starts_incident(*event) || !is_selected(*event, query.since)) continue;
        *latest_indexes.emplace(request, StringHashMap::get_fingerprint(request), 0).first =
            static_cast<uint32_t>(incidents.size());
        incidents.push_back(make_incident(queue, *event));
        ++unresolved_count;
    }

    std::vector<Incident> earlier_incidents;
    for_each_open_failure(store, queue, effects, warn, [&](const Event& failure) {
        if (!latest_indexes.contains(failure.entry.get_dedup_key()) &&
            is_selected(failure, query.includes_earlier_open_failures ? epoch : query.since))
            earlier_incidents.push_back(make_incident(queue, failure));
    });
    incidents.insert(incidents.begin() + first_index, std::make_move_iterator(earlier_incidents.begin()),
                     std::make_move_iterator(earlier_incidents.end()));
}

}  // namespace

bool starts_incident(const Event& event) {
    return is_final_failure(event) && event.detail != EventDetail::failed_items;
}

std::vector<Incident> find_incidents(QueueInspector& store, const TaskEffects& effects,
                                     const std::vector<std::string>& queues, const IncidentQuery& query,
                                     const WarningHandler& warn) {
    std::vector<Incident> incidents;
    store.inspect_queues(queues, QueueParts::history, [&](const std::string& queue) {
        append_queue_incidents(incidents, store, effects, queue, query, warn);
    });
    return incidents;
}

}  // namespace ctq::history
