#include "history/retention.hpp"

#include "history/event_log.hpp"
#include "history/pruned_entry_filter.hpp"
#include "history/segment_loader.hpp"

namespace ctq::history {
namespace {

/// Returns the latest event time in the segments before `number`.
Time find_previous_max_time(SegmentLoader& loader, uint64_t number) {
    Time max_time;
    for (; number > loader.index().first; --number) {
        if (const auto metadata = loader.load_metadata(number - 1)) return std::max(max_time, metadata->max_time);
        // An earlier log is unsealed only if sealing it has failed.
        const SegmentText segment = loader.load_text(number - 1).value_or(SegmentText());
        EventDecoder decoder;
        for (decoder.reset(segment.text); decoder.read_next_event();) {
            if (const Event* event = decoder.get_event()) max_time = std::max(max_time, event->time);
        }
    }
    return max_time;
}

/// Seals segment `number`, and raises `max_time` to its `max_time`. A segment that cannot be read stays as it is.
void seal_and_replace(HistoryStorage& storage, SegmentLoader& loader, uint64_t number, Time& max_time) {
    const auto segment = loader.load_text(number);
    if (!segment) return;
    const std::string sealed_segment = seal_segment(*segment, max_time);
    max_time = read_segment_metadata(sealed_segment).max_time;
    storage.replace_segment(number, sealed_segment);
}

/// The part of a history that `prune_history` removes.
struct PruningBoundary {
    uint64_t pruned_count = 0;
    /// True once an event was found that must be kept.
    bool is_final = false;
};

/// Pruning stops at the first event within the retention period, so an event with a wrong, early time removes nothing
/// before its own position is due. An event with a time after `now` does not stop it, and goes with the next one that
/// is pruned.
void extend_boundary(PruningBoundary& boundary, const SegmentText& segment, Time cutoff, Time now) {
    EventDecoder decoder;
    decoder.reset(segment.text, segment.start.event_count);
    while (!boundary.is_final && decoder.read_next_event()) {
        const Event* event = decoder.get_event();
        if (event == nullptr || event->time > now || event->sequence <= boundary.pruned_count) continue;
        boundary.is_final = event->time >= cutoff;
        if (!boundary.is_final) boundary.pruned_count = event->sequence;
    }
}

/// Adds the events that are not pruned yet, up to sequence number `pruned_count`, to `filter`. It saturates `filter` if
/// any of them cannot be read.
void add_pruned_events(PrunedEntryFilter& filter, SegmentLoader& loader, uint64_t pruned_count) {
    const HistoryIndex& index = loader.index();
    uint64_t last_sequence = index.pruned_count;
    EventDecoder decoder;
    for (uint64_t number = index.first; number < index.end && last_sequence < pruned_count; ++number) {
        const SegmentText segment = loader.load_text(number).value_or(SegmentText());
        for (decoder.reset(segment.text, segment.start.event_count); decoder.read_next_event();) {
            const Event* event = decoder.get_event();
            if (event == nullptr || event->sequence != last_sequence + 1 || event->sequence > pruned_count) continue;
            filter.add_event(*event);
            ++last_sequence;
        }
    }
    if (last_sequence < pruned_count) filter.set_all_bits();
}

}  // namespace

Time seal_log(HistoryStorage& storage, uint64_t number) {
    SegmentLoader loader(storage, nullptr);
    Time max_time = find_previous_max_time(loader, number);
    seal_and_replace(storage, loader, number, max_time);
    return max_time;
}

void seal_closed_logs(HistoryStorage& storage) {
    for (const uint64_t number : storage.load_index().unsealed) seal_log(storage, number);
}

void migrate_legacy_segments(HistoryStorage& storage) {
    SegmentLoader loader(storage, nullptr);
    Time max_time;
    for (uint64_t number = loader.index().first; number < loader.index().end; ++number) {
        if (const auto metadata = loader.load_metadata(number)) {
            max_time = metadata->max_time;
        } else {
            seal_and_replace(storage, loader, number, max_time);
        }
    }
}

void prune_history(HistoryStorage& storage, Time now, Duration retention) {
    SegmentLoader loader(storage, nullptr);
    const HistoryIndex& index = loader.index();
    const Time cutoff = now - retention;
    // A cut-off in the future was stored under a wrong clock, and must not suspend pruning.
    if (cutoff <= index.pruned_until + retention / 100 && index.pruned_until <= now) return;

    PruningBoundary boundary{index.pruned_count};
    uint64_t first_kept_number = index.first;
    for (uint64_t number = index.first; number < index.end && !boundary.is_final; ++number) {
        const auto metadata = loader.load_metadata(number);
        if (metadata && metadata->stats.last_time < cutoff) {
            boundary.pruned_count = std::max(boundary.pruned_count, metadata->end.event_count);
            first_kept_number = number + 1;
            continue;
        }
        // The age of an unreadable segment is unknown, so it is deleted only with a later one.
        const auto segment = loader.load_text(number);
        if (!segment) continue;
        extend_boundary(boundary, *segment, cutoff, now);
        if (boundary.pruned_count <= segment->start.event_count) continue;
        const bool is_last = number + 1 == index.end;
        if (is_last || !index.head) {
            // A quiet queue would never fill its log, so it is closed here. That also migrates legacy segments, whose
            // sequence numbers must be fixed before any of them is deleted.
            storage.close_log(index.end - 1);
            seal_closed_logs(storage);
            if (storage.load_index().end > index.end) return prune_history(storage, now, retention);
            if (!index.head) return;
        }
        first_kept_number = !is_last && boundary.pruned_count >= segment->end.event_count ? number + 1 : number;
    }
    if (boundary.pruned_count == index.pruned_count && first_kept_number == index.first) return;
    PrunedEntryFilter filter(storage);
    add_pruned_events(filter, loader, boundary.pruned_count);
    // Segments that a concurrent pruning has deleted must not saturate the stored filter.
    if (storage.load_index().pruned_count != index.pruned_count) return;
    storage.prune_segments(first_kept_number, boundary.pruned_count, cutoff, filter.encode());
}

void prune_or_warn(QueueInspector& store, const std::string& queue, Duration retention, const WarningHandler& warn) {
    try {
        prune_history(*store.open_history(queue), store.now(), retention);
    } catch (const Error& error) {
        if (error.kind() != ErrorKind::contention)
            warn(fmt::format("{}; the history of {} is not pruned for now", error.what(), quote(queue)));
    }
}

}  // namespace ctq::history
