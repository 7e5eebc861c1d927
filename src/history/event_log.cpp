#include "history/event_log.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace ctq {
namespace {

constexpr std::string_view header_prefix = "\tevent\t";
constexpr std::string_view queue_event_line = "-";

bool is_duplicate_line(std::string_view line) {
    return line.size() > 1 && line[0] == '\t' && line[1] >= '1' && line[1] <= '9';
}

/// A corrupt line counts if it still looks like an event, so that later events keep their sequence numbers.
bool is_event_line(std::string_view line) {
    if (line.starts_with(corrupt_line_prefix)) line.remove_prefix(corrupt_line_prefix.size());
    return !line.starts_with('\t') || is_duplicate_line(line);
}

}  // namespace

void EventEncoder::append_event(const Event& event) {
    assert(event.outcome != Outcome::duplicate);
    // An empty task stands for each entry's own task list, so that entries with different tasks can share a header.
    Event shared_fields = event;
    if (!event.has_entry() || event.task == event.entry.tasks()) shared_fields.task = {};
    RecordWriter record;
    record.append_encoded(header_prefix);
    record << event.time;
    write_shared_fields(record, shared_fields);
    if (record.get_encoded_fields() != header_) {
        header_ = record.get_encoded_fields();
        out_.append(header_).push_back('\n');
    }
    append_entry(event.has_entry() ? event.entry.line() : queue_event_line);
}

void EventEncoder::repeat_header_if_cleared() {
    assert(!header_.empty());
    if (out_.empty()) out_.append(header_).push_back('\n');
}

void EventEncoder::append_entry(std::string_view line) {
    repeat_header_if_cleared();
    out_.append(line).push_back('\n');
}

void EventEncoder::append_duplicate(std::string_view line, uint64_t distance) {
    repeat_header_if_cleared();
    append_duplicate_event(out_, line, distance);
}

void append_duplicate_event(std::string& events, std::string_view line, uint64_t distance) {
    assert(distance > 0);
    const fmt::format_int digits(distance);
    const size_t old_size = events.size();
    events.resize_and_overwrite(old_size + digits.size() + line.size() + 3, [&](char* text, size_t new_size) {
        char* out = text + old_size;
        *out++ = '\t';
        out = std::copy_n(digits.data(), digits.size(), out);
        *out++ = '\t';
        *std::ranges::copy(line, out).out = '\n';
        return new_size;
    });
}

uint64_t count_events(std::string_view text) {
    uint64_t event_count = 0;
    while (!text.empty()) event_count += is_event_line(consume_token(text, '\n')) ? 1 : 0;
    return event_count;
}

void EventDecoder::reset(std::string_view text, uint64_t event_count) {
    unread_ = text;
    sequence_ = event_count;
    header_ = {};
    is_header_parsed_ = has_found_corruption_ = false;
}

bool EventDecoder::read_next_event() {
    while (!unread_.empty()) {
        const std::string_view line = consume_token(unread_, '\n');
        if (is_event_line(line)) {
            ++sequence_;
            if (!line.ends_with(required_suffix_) && !line.starts_with(corrupt_line_prefix)) continue;
            if (parse_line(line)) return true;
            has_found_corruption_ = true;
        } else if (line.starts_with(header_prefix)) {
            header_ = line.substr(header_prefix.size());
            is_header_parsed_ = false;
            ++header_count_;
        } else if (line.starts_with(corrupt_line_prefix)) {
            has_found_corruption_ = true;
        }
    }
    return false;
}

bool EventDecoder::parse_line(std::string_view line) {
    if (line.empty() || line.starts_with(corrupt_line_prefix)) return false;
    original_distance_ = 0;
    if (is_duplicate_line(line)) {
        line.remove_prefix(1);
        original_distance_ = parse_number<uint64_t>(consume_token(line, '\t')).value_or(0);
        if (original_distance_ == 0 || line.empty()) return false;
    }
    try {
        entry_ = line == queue_event_line ? Entry() : parse_stored_entry(line);
        return true;
    } catch (const CorruptionError&) {
        return false;
    }
}

void EventDecoder::parse_header() {
    try {
        RecordReader record = RecordReader::from_verified_fields(header_);
        const Time time = record.read_time();
        header_event_ = &parser_.parse_shared_fields(record, time);
        header_task_ = header_event_->task;
    } catch (const CorruptionError&) {
        header_event_ = nullptr;
        has_found_corruption_ = true;
    }
}

const Event* EventDecoder::get_event() {
    if (!std::exchange(is_header_parsed_, true)) parse_header();
    if (header_event_ == nullptr) return nullptr;
    if (is_duplicate()) {
        duplicate_event_ = {.time = header_event_->time,
                            .entry = entry_,
                            .task = entry_.tasks(),
                            .outcome = Outcome::duplicate,
                            .entry_state = EntryState::dropped,
                            .detail = header_event_->detail == EventDetail::failed_items ? EventDetail::failed_items
                                                                                         : EventDetail::none,
                            .sequence = sequence_,
                            .original_sequence = sequence_ - std::min(sequence_, original_distance_),
                            .original_state = header_event_->entry_state};
        return &duplicate_event_;
    }
    header_event_->entry = entry_;
    header_event_->task = header_task_.empty() && !entry_.line().empty() ? entry_.tasks() : header_task_;
    header_event_->sequence = sequence_;
    return header_event_;
}

}  // namespace ctq
