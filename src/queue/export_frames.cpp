#include "queue/export_frames.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "history/compression.hpp"
#include "util/record.hpp"

namespace ctq {
namespace {

constexpr std::string_view export_signature = "ctq export";
constexpr uint64_t export_version = 1;
constexpr size_t max_frame_record_bytes = 256;

/// By `FrameKind`.
constexpr std::array<std::string_view, 8> frame_kind_names{"queue",   "log",    "sealed",   "states",
                                                           "entries", "failed", "rejected", "end"};

bool has_compressed_payload(FrameKind kind) {
    return kind != FrameKind::sealed_segment && kind != FrameKind::end;
}

FrameKind parse_frame_kind(std::string_view name) {
    const auto* match = std::ranges::find(frame_kind_names, name);
    if (match == frame_kind_names.end()) throw CorruptionError(fmt::format("unknown frame kind {}", quote(name)));
    return static_cast<FrameKind>(match - frame_kind_names.begin());
}

}  // namespace

FrameWriter::FrameWriter(Sink sink) : sink_(std::move(sink)) {
    sink_(encode_record(export_signature, export_version));
}

void FrameWriter::write_frame(FrameKind kind, std::string_view content, uint64_t number) {
    const std::string_view kind_name = frame_kind_names.at(std::to_underlying(kind));
    compressed_.clear();
    if (has_compressed_payload(kind)) history::append_compressed(compressed_, content);
    const std::string_view payload = has_compressed_payload(kind) ? compressed_ : content;
    if (const size_t size = std::max(content.size(), payload.size()); size > max_frame_payload_bytes) {
        throw_error(ErrorKind::io, "cannot export a frame of kind {}: its {} bytes exceed the limit of {}",
                    quote(kind_name), size, format_size(max_frame_payload_bytes));
    }
    const std::string record = encode_record(kind_name, number, payload.size(), hash_bytes(payload));
    record_hash_.add_bytes(record);
    sink_(record);
    sink_(payload);
}

bool FrameReader::fill_buffer() {
    if (!unread_.empty()) return true;
    unread_ = std::string_view(buffer_).substr(0, source_(buffer_));
    total_bytes_ += unread_.size();
    return !unread_.empty();
}

/// Returns the line with its line feed, or a prefix if the line is too long or the input ends.
std::string FrameReader::read_line() {
    std::string line;
    while (!line.ends_with('\n') && line.size() < max_frame_record_bytes && fill_buffer()) {
        line.push_back(unread_.front());
        unread_.remove_prefix(1);
    }
    return line;
}

/// `bytes` grows with the input, so a false `size` allocates nothing.
void FrameReader::read_bytes(uint64_t size, std::string& bytes) {
    for (bytes.clear(); bytes.size() < size;) {
        if (!fill_buffer())
            throw CorruptionError(fmt::format("it is truncated after {} of a frame's {} bytes", bytes.size(), size));
        const std::string_view part = unread_.substr(0, size - bytes.size());
        bytes += part;
        unread_.remove_prefix(part.size());
    }
}

void FrameReader::read_version() {
    const std::string line = read_line();
    if (line.empty()) throw CorruptionError("it is empty");
    if (!line.starts_with(export_signature))
        throw CorruptionError(fmt::format("expected the output of ctq export, found {}", quote(line.substr(0, 20))));
    RecordReader record(line);
    record.read_text();
    if (const uint64_t version = record.read_number(); version != export_version) {
        throw_error(ErrorKind::config, "the export has version {}, but this ctq supports only version {}; upgrade ctq",
                    version, export_version);
    }
}

bool FrameReader::read_frame(Frame& frame) {
    frame_offset_ = total_bytes_ - unread_.size();
    const std::string line = read_line();
    if (!line.ends_with('\n'))
        throw CorruptionError(fill_buffer() ? "expected the record of a frame" : "it is truncated");
    RecordReader record(line);
    frame.kind = parse_frame_kind(record.read_text());
    frame.number = record.read_number();
    const uint64_t size = record.read_number();
    if (size > max_frame_payload_bytes) {
        throw CorruptionError(
            fmt::format("a frame of {} bytes exceeds the limit of {}", size, format_size(max_frame_payload_bytes)));
    }
    std::string& payload = has_compressed_payload(frame.kind) ? compressed_ : frame.content;
    read_bytes(size, payload);
    if (hash_bytes(payload) != record.read_number()) throw CorruptionError("a frame does not match its checksum");
    if (has_compressed_payload(frame.kind))
        history::decompress_frame(compressed_, frame.content, max_frame_payload_bytes);

    if (frame.kind != FrameKind::end) {
        record_hash_.add_bytes(line);
        return true;
    }
    if (frame.number != record_hash_.get_digest()) throw CorruptionError("frames are missing, repeated or reordered");
    if (fill_buffer()) throw CorruptionError("more data follows its end");
    return false;
}

}  // namespace ctq
