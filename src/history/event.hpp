#pragma once

#include <array>
#include <functional>
#include <string>

#include "ctq/bytes.hpp"
#include "ctq/event.hpp"
#include "util/record.hpp"

// The fields of an event, and the self-contained record in which the failed list stores one. event_log.hpp has the
// history's denser encoding of the same fields.

namespace ctq {

/// Indexed by `Outcome`. These strings are stored.
inline constexpr std::array<std::string_view, outcome_count> outcome_names{
    "success",  "skip",    "fail",   "error",  "later",   "unconfirmed", "cancelled",
    "released", "retried", "killed", "paused", "resumed", "unlocked",    "duplicate"};
std::string_view to_string(Outcome outcome);

/// Returns the id of a run or a kill request as 16 hexadecimal digits, or "" for 0.
std::string format_id(uint64_t id);

/// Returns text such as "vscan error on node1 (attempt 2, 1.5 s): exit 2".
std::string format_event_summary(const Event& event);

/// Parses an entry's stored line, which is empty for an event about a whole queue. Throws `CorruptionError`.
Entry parse_stored_entry(std::string_view line);

/// Adds the fields of `event` that the entries of a batch share, other than its time.
void write_shared_fields(RecordWriter& record, const Event& event);

/// Appends one checksummed record to `out`.
void append_event_record(std::string& out, const Event& event);

/// Parses events. A result views its input and this object, and is valid until the next call. Methods throw
/// `CorruptionError`.
class EventParser {
public:
    /// Parses what `append_event_record` wrote, or a record of format 1 or 2.
    const Event& parse(RecordReader record);
    /// Parses what `write_shared_fields` wrote for an event at `time`.
    Event& parse_shared_fields(RecordReader& record, Time time);

private:
    Event event_;
    /// One buffer for each text field that may contain an escape sequence.
    std::array<std::string, 14> scratch_;
};

/// Calls `visit_event` for each record of `list`, with its line, and `on_corrupt_record` for each line that is not a
/// valid record.
void for_each_event(const Source& list, const std::function<void(const Event&, std::string_view line)>& visit_event,
                    const Sink& on_corrupt_record);

}  // namespace ctq
