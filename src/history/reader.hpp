#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ctq/queue_inspector.hpp"
#include "history/event_log.hpp"
#include "history/segment_loader.hpp"

namespace ctq::history {

/// Selects events.
struct Query {
    /// An inclusive range of event times.
    Time since;
    Time until = infinite_future;
    /// Objects in their stored form. If it is empty, events are not selected by object.
    std::set<std::string, std::less<>> objects;
    /// An optional further predicate.
    std::function<bool(const Event&)> matches_filter;
    /// An optional predicate that is tested before an event is parsed. An event about a whole queue has an empty line.
    std::function<bool(const Entry&)> matches_entry;
    /// Selects only the events with a greater sequence number.
    uint64_t after_sequence = 0;
    /// If set, a sealed segment is skipped unless this returns true for its statistics.
    std::function<bool(const SegmentStats&)> matches_stats;
    /// If true, `since` only determines the first segment. All events from there on are selected, whatever their time.
    bool is_since_approximate = false;
};

/// Reads one queue's history in sequence order, and opens only the segments that may contain a selected event.
///
/// It passes everything that may make the result incomplete to `warn`, once: pruning, a gap, or a segment that is
/// missing, corrupt or changed. The other events are still read.
class Reader {
public:
    Reader(QueueInspector& store, std::string queue, Query query, WarningHandler warn);
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;

    /// Replaces the query for the events that have not been read yet.
    void set_query(Query query);

    /// Returns null at the end. The event is valid until the next call.
    const Event* read_next();
    /// Lets `read_next`, once it has returned null, continue with the events that were appended since.
    void reload_index();
    /// Skips the segments that contain none of the last `event_count` selected events. Call it before `read_next`.
    void skip_to_last(uint64_t event_count);

    /// For a search from the newest events to the oldest, in place of `read_next`: loads the last segment, and on each
    /// further call the one before. Returns false if there is none.
    bool load_previous_segment();
    /// Returns the loaded segment's next selected event, in sequence order, or null.
    const Event* read_next_in_segment();

    /// In place of `read_next`: passes the statistics of all events in the query's time range to `add_stats`, in parts
    /// within each of which `get_period` is constant.
    void aggregate_stats(const std::function<int64_t(Time)>& get_period,
                         const std::function<void(const SegmentStats&)>& add_stats);

    uint64_t get_size_bytes() const { return storage_->get_size_bytes(); }
    /// The stored head, or the start of the chain if there is none.
    ChainPosition get_head_position() const { return loader_->index().head.value_or(HistoryHead()).position; }
    /// The problems in the segments that were visited so far. Pruning and gaps are not among them.
    const std::vector<IntegrityProblem>& problems() const { return problems_; }
    const std::vector<Gap>& gaps() const { return loader_->index().gaps; }
    /// True if the history was pruned, or was started by ctq 1.0, which kept only the latest outcomes.
    bool may_lack_oldest_events() const;
    /// Returns the number of the segment that contains the event that was read last.
    uint64_t get_segment_number() const { return number_.value(); }

private:
    Time get_min_event_time() const { return query_.is_since_approximate ? epoch : query_.since; }
    void open_loader();
    void report_losses();
    /// True if the query selects no event in this segment or in an earlier one.
    bool precedes_query(const SegmentMetadata& metadata) const;
    bool has_lower_bound() const { return query_.since != epoch || query_.after_sequence > 0; }
    uint64_t find_first_segment();
    bool may_match(uint64_t number, const SegmentMetadata& metadata);
    void load_segment(uint64_t number);
    void load_events(uint64_t number);

    QueueInspector& store_;
    std::unique_ptr<HistoryStorage> storage_;
    std::string queue_;
    Query query_;
    WarningHandler warn_;
    std::vector<uint64_t> object_hashes_;
    std::optional<SegmentLoader> loader_;
    std::vector<IntegrityProblem> problems_;

    /// Unset until the first segment is chosen.
    std::optional<uint64_t> next_number_;
    /// The loaded segment.
    std::optional<uint64_t> number_;
    SegmentText segment_;
    EventDecoder decoder_;
    /// Events with a sequence number up to this are pruned, precede the query, or were returned before `reload_index`.
    uint64_t skipped_count_ = 0;
};

}  // namespace ctq::history
