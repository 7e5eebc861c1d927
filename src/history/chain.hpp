#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ctq/history.hpp"

// A log is a header line and a series of commits. A commit is the encoded events of one append, and a line that ends
// it:
//
//     <tab>log<tab>EVENT_COUNT<tab>DIGEST   the chain position at which the log starts
//     ...                                   encoded events (event_log.hpp)
//     <tab>commit<tab>CHECKSUM              the XXH3 hash of those events, which locates a torn or corrupt commit
//
// Each commit advances the chain: the new digest is the SHA-256 of the previous digest and the commit's events. The
// *text* of a segment is its log without the checksums, and is what a sealed segment compresses.

namespace ctq::history {

void advance_chain(ChainPosition& position, std::string_view events);

/// PostgreSQL's `ctq.add_to_history` writes the same line.
std::string make_log_header(const ChainPosition& start);
/// Returns nothing unless `log` starts with a whole header line.
std::optional<ChainPosition> parse_log_header(std::string_view log);
/// Returns the line that follows `events` in a log.
std::string make_commit_line(std::string_view events);

/// A segment's content in the form that does not depend on how it is stored.
struct SegmentText {
    std::string text;
    ChainPosition start;
    ChainPosition end;
    bool has_corruption = false;

    explicit SegmentText(const ChainPosition& start_position = {});
    void append_commit(std::string_view events);
};

struct DecodedLog {
    SegmentText segment;
    /// The length of the log without its torn end.
    uint64_t valid_bytes = 0;
    /// False if `decode_log` got a head whose position the log does not have at the head's offset.
    bool matches_head = true;
};

/// Verifies the commits of a log that starts with a valid header. Within its first `durable_bytes`, an invalid commit
/// is corruption, and its lines are marked as such. After them it is the torn end of an unsynced append, and ends the
/// log. `head` is the history's head if that is in this log.
DecodedLog decode_log(std::string_view log, uint64_t durable_bytes, const std::optional<HistoryHead>& head);

/// Splits off the first commit of `unread`, which is part of a log or of a segment's text, and returns its events.
/// `commit_line` is set to its last line, or to "" if it has none.
std::string_view consume_commit(std::string_view& unread, std::string_view& commit_line);

}  // namespace ctq::history
