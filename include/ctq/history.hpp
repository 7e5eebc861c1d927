#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ctq/time.hpp"

namespace ctq {

/// A SHA-256 digest.
using Digest = std::array<unsigned char, 32>;

/// A point in a history's hash chain, between two commits. The default is the start of the history.
struct ChainPosition {
    /// The number of events before this point, which is also the sequence number of the last of them.
    uint64_t event_count = 0;
    Digest digest{};

    bool operator==(const ChainPosition&) const = default;
};

/// The end of a history's durable events. A store keeps it apart from the segments, so that it reveals their loss.
struct HistoryHead {
    uint64_t segment = 0;
    /// The length of the log of `segment` at `position`. If it is 0, that log need not exist yet.
    uint64_t offset = 0;
    ChainPosition position;
};

/// An interval in which format 2 dropped events, because the disk was full.
struct Gap {
    Time from;
    Time until;
};

/// The segments of a queue's history.
struct HistoryIndex {
    /// Segments 0 and 1 are what format 1 wrote, if anything. From this number on, the numbers are consecutive.
    static constexpr uint64_t first_regular = 2;

    /// The half-open range of segment numbers. Events are appended only to the last segment.
    uint64_t first = 0;
    uint64_t end = 0;
    /// The segments before the last that are not sealed yet, in order.
    std::vector<uint64_t> unsealed;
    /// Unset until format 3 has recorded an event.
    std::optional<HistoryHead> head;
    /// Events with a sequence number up to this are pruned, even if they are still in a segment.
    uint64_t pruned_count = 0;
    /// The cut-off time of the last pruning, or `epoch`.
    Time pruned_until;
    std::vector<Gap> gaps;
};

/// The stored bytes of a segment: a log, or once it is sealed, its compressed form.
struct Segment {
    bool is_sealed = false;
    std::string bytes;
};

/// Where a store keeps one queue's history. The bytes have the same format in all stores.
class HistoryStorage {
public:
    /// A log that has reached this size is closed, and the next one is started.
    static constexpr uint64_t max_log_bytes = uint64_t{2} << 20;

    virtual ~HistoryStorage() = default;

    /// Reads the head first, so that a segment that is read afterwards is never behind it.
    virtual HistoryIndex load_index() = 0;
    virtual uint64_t get_size_bytes() = 0;
    /// Returns nothing if the segment is missing. A sealed segment is cut at `max_bytes`; a log is returned whole.
    virtual std::optional<Segment> read_segment(uint64_t number, size_t max_bytes = SIZE_MAX) = 0;

    /// Closes log `number` if it is the last. Throws `ErrorKind::contention` instead of waiting for a writer.
    virtual void close_log(uint64_t number) = 0;
    /// Durably replaces the closed segment `number`. Several processes may do so at once, with the same bytes.
    virtual void replace_segment(uint64_t number, std::string_view sealed_segment) = 0;
    /// Durably and atomically stores `pruned_count`, `pruned_until` and the encoded `PrunedEntryFilter`, and then
    /// deletes the segments before `first`.
    virtual void prune_segments(uint64_t first, uint64_t pruned_count, Time pruned_until,
                                std::string_view entry_filter) = 0;
    /// Returns the `entry_filter` that was stored with the greatest `pruned_count`, or "". May throw `CorruptionError`.
    virtual std::string read_pruned_entry_filter() = 0;
};

}  // namespace ctq
