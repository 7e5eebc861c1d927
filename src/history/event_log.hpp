#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "history/event.hpp"

// The history's encoding of events. A header line holds the fields that a group of events shares, and each further line
// is one event. No entry starts with a tab, so a tab marks every line that is not just an entry:
//
//     <tab>event<tab>TIME<tab>FIELDS...    the header of the events that follow
//     user|ticket|task|object              an event for this entry, with the header's fields
//     -                                    an event for the whole queue
//     <tab>N<tab>user|ticket|task|object   a duplicate, whose original's last event is N events earlier
//     <tab>!LINE                           a line that was corrupt when it was sealed
//
// Encoded events start with a header, so two encodings can be concatenated. Sequence numbers are not stored: they count
// the event lines from the start of the history. chain.hpp describes the other lines of a segment.

namespace ctq {

inline constexpr std::string_view corrupt_line_prefix = "\t!";

/// Appends encoded events to a buffer that nothing else changes meanwhile, except by clearing it.
class EventEncoder {
public:
    explicit EventEncoder(std::string& out) : out_(out) {}

    /// Writes a header only if it differs from the previous event's.
    void append_event(const Event& event);
    /// Appends an event that differs from the previous one only in its entry, without comparing the other fields.
    void append_entry(std::string_view line);
    /// Appends a duplicate whose original's last event is `distance` events earlier. That event must have the same time
    /// and `entry_state` as the previous one, and no other writer's events may come between the two.
    void append_duplicate(std::string_view line, uint64_t distance);

private:
    void repeat_header_if_cleared();

    std::string& out_;
    std::string header_;
};

/// As `EventEncoder::append_duplicate`, for `events` that end with the original's last event or another of its
/// duplicates.
void append_duplicate_event(std::string& events, std::string_view line, uint64_t distance);

/// Counts the event lines in `text`, including corrupt ones.
uint64_t count_events(std::string_view text);

/// Iterates over encoded events. It parses a header only if `get_event` is called for one of its events, so that
/// filtering by entry is cheap.
class EventDecoder {
public:
    /// `text` must outlive the iteration. Its first event gets the sequence number after `event_count`.
    void reset(std::string_view text, uint64_t event_count = 0);

    /// Makes `read_next_event` skip the lines that do not end with `suffix`, without parsing them.
    void set_required_suffix(std::string suffix) { required_suffix_ = std::move(suffix); }

    /// Moves to the next event, and returns false at the end. It skips corrupt lines.
    bool read_next_event();
    /// Has an empty line for an event about the whole queue.
    const Entry& entry() const { return entry_; }
    uint64_t sequence() const { return sequence_; }
    bool is_duplicate() const { return original_distance_ != 0; }
    /// Changes whenever a header is passed.
    uint64_t header_count() const { return header_count_; }
    /// Returns the current event, which is valid until the next call of any method, or null if its header is corrupt.
    const Event* get_event();
    bool has_found_corruption() const { return has_found_corruption_; }

private:
    bool parse_line(std::string_view line);
    void parse_header();

    std::string required_suffix_;
    std::string_view unread_;
    std::string_view header_;
    uint64_t header_count_ = 0;
    bool is_header_parsed_ = false;
    /// Owned by `parser_`. Null if the header is corrupt.
    Event* header_event_ = nullptr;
    std::string_view header_task_;
    Entry entry_;
    uint64_t sequence_ = 0;
    uint64_t original_distance_ = 0;
    bool has_found_corruption_ = false;
    EventParser parser_;
    Event duplicate_event_;
};

}  // namespace ctq
