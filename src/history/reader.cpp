#include "history/reader.hpp"

#include <algorithm>
#include <deque>
#include <utility>

#include "util/duration.hpp"
#include "util/hash.hpp"

namespace ctq::history {

Reader::Reader(QueueInspector& store, std::string queue, Query query, WarningHandler warn)
    : store_(store), storage_(store.open_history(queue)), queue_(std::move(queue)), warn_(std::move(warn)) {
    set_query(std::move(query));
    open_loader();
    report_losses();
}

void Reader::set_query(Query query) {
    query_ = std::move(query);
    object_hashes_.clear();
    for (const std::string& object : query_.objects) object_hashes_.push_back(hash_bytes(object));
    decoder_.set_required_suffix(query_.objects.size() == 1 ? *query_.objects.begin() : "");
}

bool Reader::may_lack_oldest_events() const {
    const HistoryIndex& index = loader_->index();
    return index.pruned_until != epoch || (index.first == 0 && index.end > 0);
}

void Reader::open_loader() {
    loader_.emplace(*storage_, [this](const IntegrityProblem& problem) {
        if (std::ranges::contains(problems_, problem.segment, &IntegrityProblem::segment)) return;
        problems_.push_back(problem);
        warn_(describe_problem(queue_, problem) + "; the rest is read");
    });
    skipped_count_ = std::max(loader_->index().pruned_count, query_.after_sequence);
}

void Reader::report_losses() {
    const HistoryIndex& index = loader_->index();
    if (query_.after_sequence > 0 && query_.after_sequence >= index.pruned_count) return;
    if (query_.since < index.pruned_until) {
        warn_(fmt::format("the history of {} before {} was pruned, as keep_history asks", quote(queue_),
                          format_timestamp(index.pruned_until)));
    } else if (index.first == 0 && index.end > 0) {
        const SegmentText oldest_segment = loader_->load_text(0).value_or(SegmentText());
        EventDecoder decoder;
        decoder.reset(oldest_segment.text);
        const Event* oldest_event = decoder.read_next_event() ? decoder.get_event() : nullptr;
        if (oldest_event != nullptr && query_.since < oldest_event->time) {
            warn_(fmt::format("the history of {} may lack outcomes before {}, as ctq 1.0 kept only the latest",
                              quote(queue_), format_timestamp(oldest_event->time)));
        }
    }
    for (const auto& [from, until] : index.gaps) {
        if (until < query_.since || from > query_.until) continue;
        warn_(fmt::format("the history of {} has a gap from {} to {}, as the disk was full", quote(queue_),
                          format_timestamp(from), format_timestamp(until)));
    }
}

bool Reader::precedes_query(const SegmentMetadata& metadata) const {
    return metadata.max_time < query_.since ||
           (query_.after_sequence > 0 && metadata.end.event_count <= query_.after_sequence);
}

uint64_t Reader::find_first_segment() {
    const HistoryIndex& index = loader_->index();
    if (!has_lower_bound()) return index.first;
    uint64_t first_number = index.end;
    for (; first_number > index.first; --first_number) {
        const auto metadata = loader_->load_metadata(first_number - 1);
        if (metadata && precedes_query(*metadata)) break;
    }
    return first_number;
}

bool Reader::may_match(uint64_t number, const SegmentMetadata& metadata) {
    const SegmentStats& stats = metadata.stats;
    if (precedes_query(metadata) || stats.last_time < get_min_event_time() || stats.first_time > query_.until)
        return false;
    if (query_.matches_stats && !query_.matches_stats(stats)) return false;
    return object_hashes_.empty() || loader_->may_contain_objects(number, object_hashes_);
}

void Reader::load_segment(uint64_t number) {
    const auto metadata = loader_->load_metadata(number);
    if (!metadata || may_match(number, *metadata)) return load_events(number);
    number_ = number;
    decoder_.reset("", metadata->end.event_count);
}

void Reader::load_events(uint64_t number) {
    number_ = number;
    segment_ = loader_->load_text(number).value_or(SegmentText());
    decoder_.reset(segment_.text, segment_.start.event_count);
}

const Event* Reader::read_next_in_segment() {
    while (decoder_.read_next_event()) {
        if (decoder_.sequence() <= skipped_count_) continue;
        const Entry& entry = decoder_.entry();
        if (!query_.objects.empty() && (entry.line().empty() || !query_.objects.contains(entry.object()))) continue;
        if (query_.matches_entry && !query_.matches_entry(entry)) continue;
        const Event* event = decoder_.get_event();
        if (event == nullptr || event->time < get_min_event_time() || event->time > query_.until) continue;
        if (!query_.matches_filter || query_.matches_filter(*event)) return event;
    }
    if (decoder_.has_found_corruption()) loader_->report_problem(number_.value(), "has a corrupt record");
    return nullptr;
}

const Event* Reader::read_next() {
    if (!next_number_) next_number_ = find_first_segment();
    for (;;) {
        if (const Event* event = read_next_in_segment()) return event;
        if (*next_number_ >= loader_->index().end) return nullptr;
        load_segment((*next_number_)++);
    }
}

void Reader::reload_index() {
    const uint64_t read_count = number_ ? std::max(decoder_.sequence(), skipped_count_) : 0;
    const ChainPosition previous_start = segment_.start;
    // The queue may have been created, deleted or restored since it was opened.
    loader_.reset();
    storage_ = store_.open_history(queue_);
    open_loader();
    const HistoryIndex& index = loader_->index();
    next_number_ = index.first;
    if (!number_ || *number_ < index.first) return;
    if (*number_ < index.end) load_events(*number_);
    // A segment has no text yet if its log has not been started.
    const bool has_text = segment_.end != ChainPosition();
    const bool has_same_start = segment_.start == previous_start || previous_start == ChainPosition();
    const bool is_same_history =
        *number_ < index.end && (!has_text || (has_same_start && segment_.end.event_count >= read_count));
    if (is_same_history) {
        skipped_count_ = std::max(skipped_count_, read_count);
        next_number_ = *number_ + 1;
    } else {
        decoder_.reset("");
        number_.reset();
    }
}

bool Reader::load_previous_segment() {
    const uint64_t end_number = number_.value_or(loader_->index().end);
    if (end_number <= loader_->index().first) return false;
    if (has_lower_bound()) {
        const auto metadata = loader_->load_metadata(end_number - 1);
        if (metadata && precedes_query(*metadata)) return false;
    }
    load_segment(end_number - 1);
    return true;
}

void Reader::skip_to_last(uint64_t event_count) {
    uint64_t found_count = 0;
    while (load_previous_segment()) {
        while (read_next_in_segment() != nullptr) ++found_count;
        if (found_count >= event_count) break;
    }
    next_number_ = number_;
}

void Reader::aggregate_stats(const std::function<int64_t(Time)>& get_period,
                             const std::function<void(const SegmentStats&)>& add_stats) {
    const HistoryIndex& index = loader_->index();
    std::deque<std::optional<SegmentMetadata>> recent_segments;
    uint64_t number = index.end;
    for (; number > index.first; --number) {
        auto metadata = loader_->load_metadata(number - 1);
        if (metadata && precedes_query(*metadata)) break;
        recent_segments.push_front(std::move(metadata));
    }
    for (const auto& metadata : recent_segments) {
        const uint64_t segment_number = number++;
        if (metadata && !may_match(segment_number, *metadata)) continue;
        if (metadata && metadata->start.event_count >= skipped_count_ && metadata->stats.first_time >= query_.since &&
            metadata->stats.last_time <= query_.until &&
            get_period(metadata->stats.first_time) == get_period(metadata->stats.last_time)) {
            add_stats(metadata->stats);
            continue;
        }
        load_events(segment_number);
        SegmentStats period_stats;
        while (const Event* event = read_next_in_segment()) {
            if (!period_stats.empty() && get_period(event->time) != get_period(period_stats.first_time))
                add_stats(std::exchange(period_stats, {}));
            period_stats.add_events(*event);
        }
        if (!period_stats.empty()) add_stats(period_stats);
    }
}

}  // namespace ctq::history
