#include "history/segment_loader.hpp"

#include <utility>

#include "ctq/error.hpp"
#include "history/legacy_segment.hpp"
#include "util/text.hpp"

namespace ctq::history {

std::string describe_problem(std::string_view queue, const IntegrityProblem& problem) {
    return fmt::format("segment {} of the history of {} {}", problem.segment, quote(queue), problem.description);
}

SegmentLoader::SegmentLoader(HistoryStorage& storage, ProblemHandler on_problem)
    : storage_(storage), on_problem_(std::move(on_problem)), index_(storage.load_index()) {}

void SegmentLoader::report_problem(uint64_t number, std::string description) {
    if (reported_segments_.insert(number).second && on_problem_) on_problem_({number, std::move(description)});
}

std::optional<Segment> SegmentLoader::read_prefix(uint64_t number, int frame_count) const {
    // A log would be read whole, and has no frames.
    if (number + 1 >= index_.end || std::ranges::binary_search(index_.unsealed, number)) return std::nullopt;
    size_t max_bytes = metadata_prefix_bytes;
    if (const auto bounds = bounds_.find(number); frame_count > 1 && bounds != bounds_.end())
        max_bytes += filter_bytes_per_event * (bounds->second.end.event_count - bounds->second.start.event_count);
    for (;;) {
        auto prefix = storage_.read_segment(number, max_bytes);
        if (!prefix || !prefix->is_sealed || !has_current_format(prefix->bytes)) return std::nullopt;
        const size_t required_bytes = get_frames_length(prefix->bytes, frame_count);
        if (prefix->bytes.size() < max_bytes || required_bytes <= max_bytes) return prefix;
        max_bytes = required_bytes;
    }
}

std::optional<SegmentMetadata> SegmentLoader::load_metadata(uint64_t number) {
    const auto prefix = read_prefix(number, 1);
    if (!prefix) return std::nullopt;
    try {
        SegmentMetadata metadata = read_segment_metadata(prefix->bytes);
        if (metadata.has_corruption) report_problem(number, "has a corrupt record");
        check_bounds(number, {metadata.start, metadata.end});
        return metadata;
    } catch (const CorruptionError&) {
        return std::nullopt;
    }
}

bool SegmentLoader::may_contain_objects(uint64_t number, std::span<const uint64_t> object_hashes) {
    const auto prefix = read_prefix(number, 2);
    try {
        return !prefix || may_contain(prefix->bytes, object_hashes);
    } catch (const CorruptionError& error) {
        report_problem(number, fmt::format("is corrupt: {}", error.cause()));
        return true;
    }
}

std::optional<SegmentText> SegmentLoader::load_text(uint64_t number, std::string* sealed_segment) {
    auto stored = storage_.read_segment(number);
    if (!stored) {
        report_missing(number);
        return std::nullopt;
    }
    try {
        SegmentText segment = decode_segment(number, *stored);
        if (segment.has_corruption) report_problem(number, "has a corrupt record");
        check_bounds(number, {segment.start, segment.end});
        if (sealed_segment != nullptr && stored->is_sealed && has_current_format(stored->bytes))
            *sealed_segment = std::move(stored->bytes);
        return segment;
    } catch (const CorruptionError& error) {
        report_problem(number, fmt::format("is corrupt: {}", error.cause()));
        return std::nullopt;
    }
}

SegmentText SegmentLoader::decode_segment(uint64_t number, const Segment& stored) {
    if (stored.is_sealed && has_current_format(stored.bytes)) {
        try {
            return unseal_segment(stored.bytes);
        } catch (const CorruptionError& error) {
            report_problem(number, fmt::format("is corrupt: {}", error.cause()));
            return salvage_segment(stored.bytes);
        }
    }
    if (!stored.is_sealed && parse_log_header(stored.bytes)) return decode_current_log(number, stored.bytes);
    // A log whose header is torn or corrupt also comes here, and yields no valid event.
    return convert_legacy_segment(stored, find_start(number), index_.pruned_until);
}

SegmentText SegmentLoader::decode_current_log(uint64_t number, std::string_view log) {
    const bool is_last = number + 1 >= index_.end;
    const auto head = is_head_segment(number) ? index_.head : std::nullopt;
    // A writer syncs a log before it starts the next one, so only the last can have a torn end.
    const uint64_t durable_bytes = !is_last ? log.size() : head ? head->offset : 0;
    DecodedLog decoded = decode_log(log, durable_bytes, head);
    if (!decoded.matches_head && !decoded.segment.has_corruption) {
        report_problem(
            number, fmt::format("does not match the stored head, which is after event {}: it was changed or truncated",
                                head.value().position.event_count));
    }
    if (is_last && !index_.head) report_problem(number, "has no stored head, so a truncation cannot be detected");
    if (is_last && decoded.matches_head) open_log_bytes_ = decoded.valid_bytes;
    return std::move(decoded.segment);
}

ChainPosition SegmentLoader::find_start(uint64_t number) {
    // Search backwards for a segment whose end is known, and convert the ones in between in order.
    uint64_t unknown = number;
    while (unknown > index_.first && !bounds_.contains(unknown - 1) && !load_metadata(unknown - 1)) --unknown;
    for (; unknown < number; ++unknown) {
        // An unreadable segment gets empty bounds, which keeps the recursion one level deep.
        if (!load_text(unknown)) bounds_.try_emplace(unknown, find_start(unknown), find_start(unknown));
    }
    return number > index_.first ? bounds_.at(number - 1).end : ChainPosition();
}

void SegmentLoader::check_bounds(uint64_t number, const Bounds& bounds) {
    bounds_[number] = bounds;
    check_link(number);
    check_link(number + 1);
    if (is_head_segment(number) && bounds.end.event_count < index_.head->position.event_count) {
        report_problem(number, fmt::format("lacks events {} to {}", bounds.end.event_count + 1,
                                           index_.head->position.event_count));
    }
}

void SegmentLoader::check_link(uint64_t next_number) {
    const auto next = bounds_.find(next_number);
    const auto previous = bounds_.find(next_number - 1);
    if (next == bounds_.end() || previous == bounds_.end() || previous->second.end == next->second.start) return;
    const uint64_t end_count = previous->second.end.event_count;
    const uint64_t start_count = next->second.start.event_count;
    report_problem(previous->first,
                   end_count < start_count
                       ? fmt::format("lacks events {} to {}", end_count + 1, start_count)
                       : fmt::format("was changed: its digest is not the one at which segment {} starts", next_number));
}

void SegmentLoader::report_missing(uint64_t number) {
    if (number < HistoryIndex::first_regular || (is_head_segment(number) && index_.head->offset == 0)) return;
    // Another process may have pruned it just now.
    if (number >= storage_.load_index().first) report_problem(number, "is missing");
}

HistoryHead SegmentLoader::find_append_point() {
    if (index_.end <= index_.first) return {.segment = std::max(index_.end, HistoryIndex::first_regular)};
    const uint64_t last_number = index_.end - 1;
    const auto last_segment = load_text(last_number);
    if (last_segment && open_log_bytes_) return {last_number, *open_log_bytes_, last_segment->end};
    const uint64_t next_number = std::max(index_.end, HistoryIndex::first_regular);
    // The last segment is sealed if a writer was killed before it could move the head.
    const bool is_intact = last_segment && !reported_segments_.contains(last_number);
    if (is_intact || !is_head_segment(last_number)) return {next_number, 0, find_start(index_.end)};
    const bool was_never_started = !last_segment && index_.head->offset == 0;
    return {was_never_started ? last_number : next_number, 0, index_.head->position};
}

}  // namespace ctq::history
