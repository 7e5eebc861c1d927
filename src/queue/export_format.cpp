#include "queue/export_format.hpp"

#include <set>
#include <utility>

#include "entry/reader.hpp"
#include "entry/syntax.hpp"
#include "queue/item_progress.hpp"
#include "util/record.hpp"
#include "util/sha256.hpp"

namespace ctq {
namespace {

using EntryAttributes = ExportWriter::EntryAttributes;

constexpr size_t target_frame_bytes = size_t{1} << 20;
/// Readers visit every segment number, also those of missing segments.
constexpr uint64_t max_exported_segments = uint64_t{1} << 24;

/// Appends a record without a checksum, because its frame has one.
template <class... Fields>
void append_field_line(std::string& output, const Fields&... fields) {
    RecordWriter writer;
    output.append((writer << ... << fields).get_encoded_fields()).push_back('\n');
}

RecordReader consume_field_line(std::string_view& lines) {
    return RecordReader::from_verified_fields(consume_token(lines, '\n'));
}

std::string encode_queue_header(const QueueHeader& header) {
    const HistoryIndex& index = header.history;
    std::string text;
    append_field_line(text, header.name, header.paused_until, index.first, index.end, index.pruned_count,
                      index.pruned_until);
    if (const auto& head = index.head) {
        append_field_line(text, std::string_view("head"), head->segment, head->offset, head->position.event_count,
                          format_digest(head->position.digest));
    }
    for (const Gap& gap : index.gaps) append_field_line(text, std::string_view("gap"), gap.from, gap.until);
    if (!header.pruned_entry_filter.empty())
        append_field_line(text, std::string_view("pruned"), header.pruned_entry_filter);
    return text;
}

/// Reads a number that both stores can hold.
uint64_t read_storable_count(RecordReader& record) {
    const uint64_t count = record.read_number();
    if (count > INT64_MAX / 2) throw CorruptionError(fmt::format("the count {} is out of range", count));
    return count;
}

HistoryHead parse_exported_head(RecordReader& record, const HistoryIndex& index) {
    HistoryHead head{record.read_number(), read_storable_count(record), {read_storable_count(record)}};
    const auto digest = parse_digest(record.read_text());
    if (!digest || head.segment >= index.end) throw CorruptionError("the head of a history is invalid");
    head.position.digest = *digest;
    return head;
}

QueueHeader parse_queue_header(std::string_view lines) {
    RecordReader record = consume_field_line(lines);
    QueueHeader header{.name = record.read_text(), .paused_until = record.read_optional_time()};
    if (const auto result = validate_queue_name(header.name); !result)
        throw CorruptionError(fmt::format("invalid queue name {}: {}", quote(header.name), result.error()));
    HistoryIndex& index = header.history;
    index.first = record.read_number<uint32_t>();
    index.end = record.read_number<uint32_t>();
    index.pruned_count = read_storable_count(record);
    index.pruned_until = record.read_time();
    if (index.first > index.end || index.end - index.first > max_exported_segments) {
        throw CorruptionError(fmt::format("expected at most {} segments, found the range from {} to {}",
                                          max_exported_segments, index.first, index.end));
    }
    while (!lines.empty()) {
        record = consume_field_line(lines);
        const std::string kind = record.read_text();
        if (kind == "head") {
            index.head = parse_exported_head(record, index);
        } else if (kind == "pruned") {
            header.pruned_entry_filter = record.read_text();
        } else if (kind == "gap") {
            index.gaps.push_back({record.read_time(), record.read_time()});
        } else {
            throw CorruptionError(fmt::format("unknown record kind {}", quote(kind)));
        }
    }
    return header;
}

EntryAttributes get_exported_attributes(const ScannedEntry& scanned) {
    if (scanned.is_delayed) return {.enqueued_at = scanned.enqueued_at, .is_delayed = true};
    EntryAttributes attributes{.is_attached = scanned.is_attached, .is_cancelled = scanned.is_cancelled};
    if (scanned.enqueued_at != infinite_future && scanned.enqueued_at != scanned.entry.get_submit_time())
        attributes.enqueued_at = scanned.enqueued_at;
    if (scanned.job_state == nullptr) return attributes;
    JobState& job_state = attributes.job_state.emplace(*scanned.job_state);
    if (scanned.is_running) {
        job_state.running_since.reset();
        if (job_state.attempt_count > 0) --job_state.attempt_count;
    }
    return attributes;
}

EntryAttributes parse_entry_attributes(RecordReader& record) {
    EntryAttributes attributes{record.read_time(), record.read_flag(), record.read_flag(), record.read_flag()};
    if (attributes.is_delayed && attributes.enqueued_at == epoch)
        throw CorruptionError("a delayed entry has no due time");
    if (record.is_at_end()) return attributes;
    const JobState& job_state = attributes.job_state.emplace(record.read_job_state());
    if (!job_state.item_progress.empty()) parse_item_progress(job_state.item_progress);
    return attributes;
}

/// Parses frames, and checks their order.
class ExportParser {
public:
    ExportParser(FrameReader& frames, QueueSink& sink) : frames_(frames), sink_(sink) {}

    void parse_frames() {
        frames_.read_version();
        while (frames_.read_frame(frame_)) parse_frame();
        if (!queue_names_.empty()) sink_.end_queue();
    }

private:
    void parse_frame() {
        if (frame_.kind == FrameKind::queue) return begin_queue();
        if (queue_names_.empty()) throw CorruptionError("the first frame does not name a queue");
        switch (frame_.kind) {
            case FrameKind::log:
            case FrameKind::sealed_segment: return add_segment();
            case FrameKind::states: return add_entries();
            case FrameKind::failed_list: return sink_.append_to_list(SideList::failed, frame_.content);
            case FrameKind::rejected_list: return sink_.append_to_list(SideList::rejected, frame_.content);
            default: throw CorruptionError("a frame of entries does not follow a frame of states");
        }
    }

    void begin_queue() {
        if (!queue_names_.empty()) sink_.end_queue();
        const QueueHeader header = parse_queue_header(frame_.content);
        if (!queue_names_.insert(header.name).second)
            throw CorruptionError(fmt::format("it has queue {} twice", quote(header.name)));
        next_segment_ = header.history.first;
        end_segment_ = header.history.end;
        sink_.begin_queue(header);
    }

    void add_segment() {
        if (frame_.number < next_segment_ || frame_.number >= end_segment_)
            throw CorruptionError(fmt::format("segment {} is out of order or out of range", frame_.number));
        next_segment_ = frame_.number + 1;
        sink_.add_segment(frame_.number, {frame_.kind == FrameKind::sealed_segment, std::move(frame_.content)});
    }

    void add_entries() {
        const std::string states = std::move(frame_.content);
        if (!frames_.read_frame(frame_) || frame_.kind != FrameKind::entries)
            throw CorruptionError("no frame of entries follows a frame of states");
        unread_states_ = states;
        EntryReader reader(make_string_source(frame_.content));
        while (reader.read_block(block_)) {
            if (!block_.invalid_lines.empty()) {
                const std::string_view line = block_.invalid_lines.front().text;
                throw CorruptionError(fmt::format("invalid entry {}: {}", quote(line), describe_parse_error(line)));
            }
            for (std::span<ScannedEntry> entries = block_.entries; !entries.empty();)
                entries = entries.subspan(add_group_entries(entries));
        }
        if (remaining_group_size_ > 0 || !unread_states_.empty())
            throw CorruptionError("a frame has fewer entries than states");
    }

    /// Adds the first of `entries`, as far as they belong to one group, and returns their number.
    size_t add_group_entries(std::span<ScannedEntry> entries) {
        if (remaining_group_size_ == 0) {
            if (unread_states_.empty()) throw CorruptionError("a frame has more entries than states");
            RecordReader record = consume_field_line(unread_states_);
            remaining_group_size_ = record.read_number();
            attributes_ = parse_entry_attributes(record);
        }
        entries = entries.first(std::min<uint64_t>(entries.size(), remaining_group_size_));
        const JobState* job_state = attributes_.job_state ? &*attributes_.job_state : nullptr;
        for (ScannedEntry& scanned : entries) {
            if (job_state != nullptr && scanned.entry.get_task(job_state->task_index).empty())
                throw CorruptionError(fmt::format("entry {} has no task with the index {}", quote(scanned.entry.line()),
                                                  job_state->task_index));
            scanned.job_state = job_state;
            scanned.enqueued_at = attributes_.enqueued_at;
            scanned.is_delayed = attributes_.is_delayed;
            scanned.is_attached = attributes_.is_attached;
            scanned.is_cancelled = attributes_.is_cancelled;
        }
        sink_.add_entries(entries);
        remaining_group_size_ -= entries.size();
        return entries.size();
    }

    FrameReader& frames_;
    QueueSink& sink_;
    Frame frame_;
    Block block_;
    std::set<std::string> queue_names_;
    /// The half-open range of segment numbers that may still follow.
    uint64_t next_segment_ = 0;
    uint64_t end_segment_ = 0;
    std::string_view unread_states_;
    EntryAttributes attributes_;
    uint64_t remaining_group_size_ = 0;
};

}  // namespace

void ExportWriter::begin_queue(const QueueHeader& header) {
    frames_.write_frame(FrameKind::queue, encode_queue_header(header));
}

void ExportWriter::add_segment(uint64_t number, const Segment& segment) {
    frames_.write_frame(segment.is_sealed ? FrameKind::sealed_segment : FrameKind::log, segment.bytes, number);
}

void ExportWriter::add_entries(std::span<const ScannedEntry> entries) {
    for (const ScannedEntry& scanned : entries) {
        if (EntryAttributes attributes = get_exported_attributes(scanned); attributes != group_attributes_) {
            end_group();
            group_attributes_ = std::move(attributes);
        }
        lines_.append(scanned.entry.line()).push_back('\n');
        ++group_size_;
        if (lines_.size() + states_.size() >= target_frame_bytes) flush_entries();
    }
}

void ExportWriter::append_to_list(SideList list, std::string_view bytes) {
    if (list_bytes_[list].append(bytes).size() >= target_frame_bytes) flush_list(list);
}

void ExportWriter::end_queue() {
    flush_entries();
    flush_list(SideList::failed);
    flush_list(SideList::rejected);
}

void ExportWriter::flush_list(SideList list) {
    std::string& bytes = list_bytes_[list];
    if (bytes.empty()) return;
    frames_.write_frame(list == SideList::failed ? FrameKind::failed_list : FrameKind::rejected_list, bytes);
    bytes.clear();
}

void ExportWriter::end_group() {
    if (group_size_ == 0) return;
    const auto& [enqueued_at, is_delayed, is_attached, is_cancelled, job_state] = group_attributes_;
    RecordWriter writer;
    writer << std::exchange(group_size_, 0) << enqueued_at << is_delayed << is_attached << is_cancelled;
    if (job_state) writer << *job_state;
    states_.append(writer.get_encoded_fields()).push_back('\n');
}

void ExportWriter::flush_entries() {
    end_group();
    if (lines_.empty()) return;
    frames_.write_frame(FrameKind::states, states_);
    frames_.write_frame(FrameKind::entries, lines_);
    states_.clear();
    lines_.clear();
}

void read_export(const Source& source, std::string_view source_name, QueueSink& sink) {
    FrameReader frames(source);
    try {
        ExportParser(frames, sink).parse_frames();
    } catch (const CorruptionError& error) {
        throw_error(ErrorKind::invalid_data, "cannot import {}: at byte {}: {}; nothing was imported", source_name,
                    frames.frame_offset(), error.cause());
    }
}

}  // namespace ctq
