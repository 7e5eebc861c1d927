#include "history/legacy_segment.hpp"

#include "history/event_log.hpp"
#include "history/sealed_segment.hpp"
#include "util/duration.hpp"

namespace ctq::history {
namespace {

/// Format 2 stored these facts only as sentences in the reason.
Event add_typed_fields(Event event) {
    constexpr std::string_view delay_reason = "it was delayed until ";
    if (event.outcome == Outcome::retried && event.reason == "it had been cancelled") event.detail = EventDetail::undo;
    if (event.outcome != Outcome::cancelled) return event;
    if (event.reason == "from the failed list") event.detail = EventDetail::dismissal;
    if (!event.reason.starts_with(delay_reason)) return event;
    if (const auto due_at = parse_time_spec(event.reason.substr(delay_reason.size())))
        event.due_at = due_at->first_instant;
    return event;
}

}  // namespace

SegmentText convert_legacy_segment(const Segment& stored, const ChainPosition& start, Time pruned_until) {
    const std::string records = stored.is_sealed ? decompress_content(stored.bytes) : stored.bytes;
    SegmentText segment(start);
    std::string events;
    EventEncoder encoder(events);
    EventParser parser;
    // What follows the last line feed is the start of a record that a killed process left.
    for (auto unread = std::string_view(records).substr(0, records.rfind('\n') + 1); !unread.empty();) {
        const std::string_view line = consume_token(unread, '\n');
        try {
            const Event& event =
                parser.parse(stored.is_sealed ? RecordReader::from_verified_fields(line) : RecordReader(line));
            if (event.outcome == Outcome::duplicate) throw CorruptionError("format 2 has no duplicate events");
            if (event.time >= pruned_until) encoder.append_event(add_typed_fields(event));
        } catch (const CorruptionError&) {
            events.append(corrupt_line_prefix).append(line).push_back('\n');
            segment.has_corruption = true;
        }
    }
    if (!events.empty()) segment.append_commit(events);
    return segment;
}

}  // namespace ctq::history
