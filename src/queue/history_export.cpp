#include "queue/history_export.hpp"

#include "history/event_log.hpp"
#include "history/pruned_entry_filter.hpp"
#include "history/segment_loader.hpp"
#include "util/text.hpp"

namespace ctq {
namespace {

bool has_matching_event(std::string_view events, uint64_t preceding_count,
                        const std::function<bool(const Event&)>& predicate) {
    EventDecoder decoder;
    for (decoder.reset(events, preceding_count); decoder.read_next_event();) {
        if (const Event* event = decoder.get_event(); event != nullptr && predicate(*event)) return true;
    }
    return false;
}

bool has_chain_position(const history::SegmentText& segment, const ChainPosition& expected_position) {
    ChainPosition position = segment.start;
    std::string_view unread = segment.text;
    consume_token(unread, '\n');
    while (!unread.empty() && position.event_count < expected_position.event_count) {
        std::string_view commit_line;
        history::advance_chain(position, history::consume_commit(unread, commit_line));
    }
    return position == expected_position || segment.end == expected_position;
}

}  // namespace

HistorySnapshot take_history_snapshot(HistoryStorage& storage) {
    HistorySnapshot snapshot{storage.load_index(), history::PrunedEntryFilter(storage).encode()};
    if (snapshot.index.end > snapshot.index.first) snapshot.last_segment = storage.read_segment(snapshot.index.end - 1);
    return snapshot;
}

void advance_snapshot_head(HistorySnapshot& snapshot, const std::function<bool(const Event&)>& is_excluded) {
    if (!snapshot.index.head || !snapshot.last_segment || snapshot.last_segment->is_sealed) return;
    std::string& log = snapshot.last_segment->bytes;
    const auto start = history::parse_log_header(log);
    if (!start) return;
    const uint64_t last_number = snapshot.index.end - 1;
    HistoryHead head =
        snapshot.index.head->segment == last_number ? *snapshot.index.head : HistoryHead{last_number, 0, *start};
    if (!history::decode_log(log, head.offset, head).matches_head) return;

    if (head.offset == 0) head.offset = log.find('\n') + 1;
    for (std::string_view unread = std::string_view(log).substr(head.offset); !unread.empty();) {
        std::string_view commit_line;
        const std::string_view events = history::consume_commit(unread, commit_line);
        if (commit_line != history::make_commit_line(events)) break;
        if (is_excluded && has_matching_event(events, head.position.event_count, is_excluded)) break;
        history::advance_chain(head.position, events);
        head.offset = log.size() - unread.size();
    }
    log.resize(head.offset);
    snapshot.index.head = head;
}

void export_segments(const std::string& queue, HistoryStorage& storage, const HistorySnapshot& snapshot,
                     QueueSink& sink) {
    for (uint64_t number = snapshot.index.first; number < snapshot.index.end; ++number) {
        const auto segment = number + 1 == snapshot.index.end ? snapshot.last_segment : storage.read_segment(number);
        if (segment) {
            sink.add_segment(number, *segment);
        } else if (storage.load_index().first > number) {
            throw_error(ErrorKind::contention,
                        "cannot export queue {}: segment {} of its history was pruned meanwhile; run the command again",
                        quote(queue), number);
        }
    }
}

bool lacks_history(HistoryStorage& copy, HistoryStorage& original) {
    history::SegmentLoader original_loader(original, nullptr);
    const HistoryHead end = original_loader.find_append_point();
    if (end.position.event_count <= original_loader.index().pruned_count) return false;
    history::SegmentLoader copy_loader(copy, nullptr);
    if (end.position.event_count <= copy_loader.index().pruned_count) return false;
    // An import keeps the segments' numbers.
    const auto segment = copy_loader.load_text(end.offset > 0 ? end.segment : end.segment - 1);
    return !segment || !has_chain_position(*segment, end.position);
}

}  // namespace ctq
