#include "history/event.hpp"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <utility>

#include "util/duration.hpp"
#include "util/lines.hpp"

namespace ctq {
namespace {

/// Indexed by `EntryState`. These strings are stored.
constexpr std::array<std::string_view, 4> entry_state_names{"pending", "finished", "failed", "dropped"};

std::string_view get_stored_name(EntryState state) {
    return entry_state_names.at(static_cast<size_t>(state));
}

template <class Enum, size_t Count>
Enum parse_enum(const std::array<std::string_view, Count>& names, std::string_view name) {
    const auto match = std::ranges::find(names, name);
    if (match == names.end()) throw CorruptionError(fmt::format("unknown outcome or entry state {}", quote(name)));
    return static_cast<Enum>(match - names.begin());
}

}  // namespace

std::string_view to_string(Outcome outcome) {
    return outcome_names.at(static_cast<size_t>(outcome));
}

std::string format_id(uint64_t id) {
    return id == 0 ? "" : fmt::format("{:016x}", id);
}

std::string format_event_summary(const Event& event) {
    if (event.outcome == Outcome::duplicate)
        return fmt::format("{} duplicate of event {}", event.task, event.original_sequence);
    const std::string reason = event.reason.empty() ? "" : fmt::format(": {}", event.reason);
    if (!event.account.empty()) {
        const std::string comment =
            event.comment.empty()
                ? ""
                : fmt::format(" ({})", boost::replace_all_copy(std::string(event.comment), "\n", " "));
        return fmt::format("{}{}{} by {}{}{}", event.task, event.task.empty() ? "" : " ", to_string(event.outcome),
                           event.account, reason, comment);
    }
    const bool was_started = event.attempt > 0 || event.run_time > 0us || event.entry_state != EntryState::failed;
    const std::string attempt =
        was_started ? fmt::format("attempt {}, {}", event.attempt, format_run_time(event.run_time)) : "not started";
    return fmt::format("{} {}{}{} ({}){}", event.task, to_string(event.outcome), event.server.empty() ? "" : " on ",
                       event.server, attempt, reason);
}

Entry parse_stored_entry(std::string_view line) {
    if (line.empty()) return {};
    const size_t first = line.find('|');
    const size_t second = line.find('|', first + 1);
    const size_t third = line.find('|', second + 1);
    if (line.size() > max_line_bytes || first >= second || second >= third || third >= line.size() - 1)
        throw CorruptionError(fmt::format("expected user|ticket|task|object, found {}", quote(line)));
    return {line, first, second, third};
}

void write_shared_fields(RecordWriter& record, const Event& event) {
    record << event.task << to_string(event.outcome) << get_stored_name(event.entry_state) << event.attempt
           << event.run_time.count() << event.server << event.reason << event.output << event.account;
    // Formats 1 and 2 end here.
    record << event.comment << std::to_underlying(event.detail) << event.due_at << event.preceding_entries
           << event.history_lengths << event.cancel_sequence << event.kill_request_id << event.parent_object
           << event.host << event.program << event.command_digest << event.run_id;
    // The difference compresses better than the time itself.
    record << (event.started_at ? std::to_string((event.time - *event.started_at).count()) : "");
}

void append_event_record(std::string& out, const Event& event) {
    RecordWriter record;
    record << event.time << event.entry.line();
    write_shared_fields(record, event);
    record << event.sequence << event.original_sequence << get_stored_name(event.original_state);
    record.append_to(out);
}

Event& EventParser::parse_shared_fields(RecordReader& record, Time time) {
    auto scratch = scratch_.begin() + 1;
    const auto read_text = [&] { return record.read_text(*scratch++); };
    std::string& name = *scratch++;
    event_ = {.time = time,
              .task = read_text(),
              .outcome = parse_enum<Outcome>(outcome_names, record.read_text(name)),
              .entry_state = parse_enum<EntryState>(entry_state_names, record.read_text(name)),
              .attempt = record.read_number<uint32_t>(),
              .run_time = std::chrono::microseconds(record.read_number<int64_t>()),
              .server = read_text(),
              .reason = read_text(),
              .output = read_text(),
              .account = record.is_at_end() ? "" : read_text()};
    if (record.is_at_end()) return event_;
    event_.comment = read_text();
    event_.detail = static_cast<EventDetail>(record.read_number<int>());
    event_.due_at = record.read_optional_time();
    event_.preceding_entries = read_text();
    event_.history_lengths = read_text();
    event_.cancel_sequence = record.read_number();
    event_.kill_request_id = record.read_number();
    event_.parent_object = read_text();
    event_.host = read_text();
    event_.program = read_text();
    event_.command_digest = read_text();
    event_.run_id = record.read_number();
    const auto elapsed_ms = parse_number<int64_t>(record.read_text(name));
    if (elapsed_ms && *elapsed_ms > -infinite_future.time_since_epoch().count())
        event_.started_at = time - Duration(*elapsed_ms);
    return event_;
}

const Event& EventParser::parse(RecordReader record) {
    const Time time = record.read_time();
    const Entry entry = parse_stored_entry(record.read_text(scratch_[0]));
    parse_shared_fields(record, time).entry = entry;
    if (record.is_at_end()) return event_;
    event_.sequence = record.read_number();
    event_.original_sequence = record.read_number();
    event_.original_state = parse_enum<EntryState>(entry_state_names, record.read_text(scratch_[1]));
    return event_;
}

void for_each_event(const Source& list, const std::function<void(const Event&, std::string_view)>& visit_event,
                    const Sink& on_corrupt_record) {
    EventParser parser;
    for_each_line(list, [&](std::string_view line) {
        try {
            visit_event(parser.parse(RecordReader(line)), line);
        } catch (const CorruptionError&) {
            on_corrupt_record(line);
        }
    });
}

}  // namespace ctq
