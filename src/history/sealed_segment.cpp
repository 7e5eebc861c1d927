#include "history/sealed_segment.hpp"

#include <zstd.h>

#include <algorithm>
#include <boost/endian/conversion.hpp>
#include <vector>

#include "history/compression.hpp"
#include "history/event_log.hpp"
#include "util/bloom_filter.hpp"
#include "util/hash.hpp"
#include "util/sha256.hpp"

namespace ctq::history {
namespace {

/// A skippable frame starts with a magic number and its length. Here, a hash of its content follows.
constexpr size_t frame_header_bytes = 8;
constexpr size_t frame_checksum_bytes = 8;
/// The low four bits of the magic number are free for applications. Format 2 has 0 there.
constexpr uint32_t frame_magic = ZSTD_MAGIC_SKIPPABLE_START + 3;

const unsigned char* get_bytes(std::string_view text, size_t offset) {
    return reinterpret_cast<const unsigned char*>(text.data() + offset);
}

void append_frame(std::string& out, std::string_view content) {
    std::array<unsigned char, frame_header_bytes + frame_checksum_bytes> header{};
    boost::endian::store_little_u32(header.data(), frame_magic);
    boost::endian::store_little_u32(&header[4], static_cast<uint32_t>(frame_checksum_bytes + content.size()));
    boost::endian::store_little_u64(&header[frame_header_bytes], hash_bytes(content));
    out.append(header.begin(), header.end()).append(content);
}

std::string_view read_frame(std::string_view prefix, int frame_index) {
    const size_t start = get_frames_length(prefix, frame_index) + frame_header_bytes + frame_checksum_bytes;
    const size_t end = get_frames_length(prefix, frame_index + 1);
    if (start > end || end > prefix.size())
        throw CorruptionError(fmt::format("frame {} extends past the end of the segment", frame_index + 1));
    const std::string_view content = prefix.substr(start, end - start);
    if (boost::endian::load_little_u64(get_bytes(prefix, start - frame_checksum_bytes)) != hash_bytes(content))
        throw CorruptionError(fmt::format("checksum mismatch in frame {}", frame_index + 1));
    return content;
}

std::string_view get_content_frame(std::string_view sealed_segment) {
    return sealed_segment.substr(std::min(sealed_segment.size(), get_frames_length(sealed_segment, 2)));
}

struct SegmentIndex {
    SegmentStats stats;
    std::string bloom_filter;
};

/// Parses each header once, and adds each run of events with the same header and task list to the statistics at once.
SegmentIndex index_segment(const SegmentText& segment) {
    const uint64_t event_count =
        std::min<uint64_t>(segment.end.event_count - segment.start.event_count, segment.text.size());
    SegmentIndex index{.bloom_filter = std::string(event_count * filter_bytes_per_event + 8, '\0')};
    EventDecoder decoder;
    decoder.reset(segment.text);
    // The statistics use only an event's numbers and its task, so only that text is copied.
    Event group_event;
    std::string group_task;
    std::string_view group_tasks;
    uint64_t group_header = 0;
    uint64_t group_size = 0;
    const auto finish_group = [&] {
        if (group_size > 0) index.stats.add_events(group_event, std::exchange(group_size, 0));
    };
    while (decoder.read_next_event()) {
        const Entry& entry = decoder.entry();
        const bool has_entry = !entry.line().empty();
        if (has_entry) add_to_bloom_filter(index.bloom_filter, hash_bytes(entry.object()));
        const std::string_view tasks = has_entry ? entry.tasks() : "";
        // A duplicate only extends the time range, which an earlier event under its header has already done.
        if (decoder.header_count() == group_header && decoder.is_duplicate()) continue;
        if (decoder.header_count() != group_header || tasks != group_tasks || group_event.outcome == Outcome::duplicate)
            finish_group();
        if (group_size == 0) {
            const Event* event = decoder.get_event();
            if (event == nullptr) continue;
            group_event = *event;
            group_event.task = group_task = event->task;
            group_tasks = tasks;
            group_header = decoder.header_count();
        }
        ++group_size;
    }
    finish_group();
    return index;
}

ChainPosition read_position(RecordReader& record) {
    const uint64_t event_count = record.read_number();
    const auto digest = parse_digest(record.read_text());
    if (!digest) throw CorruptionError("expected a SHA-256 digest in frame 1");
    return {event_count, *digest};
}

}  // namespace

std::string seal_segment(const SegmentText& segment, Time previous_max_time) {
    const auto [stats, bloom_filter] = index_segment(segment);
    std::string content_frame;
    append_compressed(content_frame, segment.text);
    const std::string metadata =
        encode_record(segment.start.event_count, format_digest(segment.start.digest), segment.end.event_count,
                      format_digest(segment.end.digest), segment.has_corruption,
                      std::max(previous_max_time, stats.last_time), hash_bytes(content_frame));
    std::string sealed_segment;
    append_frame(sealed_segment, metadata + stats.encode());
    append_frame(sealed_segment, bloom_filter);
    return sealed_segment + content_frame;
}

size_t get_frames_length(std::string_view prefix, int frame_count) {
    size_t length = 0;
    for (int frame_index = 0; frame_index < frame_count; ++frame_index) {
        if (length + frame_header_bytes > prefix.size()) return length + frame_header_bytes;
        length += frame_header_bytes + boost::endian::load_little_u32(get_bytes(prefix, length + 4));
    }
    return length;
}

bool has_current_format(std::string_view prefix) {
    return prefix.size() < frame_header_bytes ||
           boost::endian::load_little_u32(get_bytes(prefix, 0)) != ZSTD_MAGIC_SKIPPABLE_START;
}

SegmentMetadata read_segment_metadata(std::string_view prefix) {
    std::string_view records = read_frame(prefix, 0);
    RecordReader record(consume_token(records, '\n'));
    return {read_position(record), read_position(record), record.read_flag(),
            record.read_time(),    record.read_number(),  SegmentStats::decode_records(records)};
}

bool may_contain(std::string_view prefix, std::span<const uint64_t> object_hashes) {
    const std::string_view filter = read_frame(prefix, 1);
    if (filter.empty()) throw CorruptionError("the Bloom filter is empty");
    return std::ranges::any_of(object_hashes, [&](uint64_t hash) { return may_be_in_bloom_filter(filter, hash); });
}

std::string decompress_content(std::string_view sealed_segment) {
    std::string text;
    decompress_frame(get_content_frame(sealed_segment), text);
    return text;
}

SegmentText unseal_segment(std::string_view sealed_segment) {
    const SegmentMetadata metadata = read_segment_metadata(sealed_segment);
    if (hash_bytes(get_content_frame(sealed_segment)) != metadata.content_hash)
        throw CorruptionError("checksum mismatch in frame 3");
    SegmentText segment(metadata.start);
    segment.text = decompress_content(sealed_segment);
    segment.end = metadata.end;
    segment.has_corruption = metadata.has_corruption;
    return segment;
}

SegmentText salvage_segment(std::string_view sealed_segment) {
    const std::string text = decompress_content(sealed_segment);
    const auto start = parse_log_header(text);
    if (!start) throw CorruptionError("frame 3 does not start with a log header");
    SegmentText segment(*start);
    std::string_view unread = text;
    consume_token(unread, '\n');
    for (std::string_view commit_line; !unread.empty();) segment.append_commit(consume_commit(unread, commit_line));
    return segment;
}

bool matches_content(std::string_view sealed_segment, const SegmentText& segment) {
    const auto [stats, bloom_filter] = index_segment(segment);
    const SegmentMetadata metadata = read_segment_metadata(sealed_segment);
    return metadata.stats.encode() == stats.encode() && metadata.max_time >= stats.last_time &&
           read_frame(sealed_segment, 1) == bloom_filter;
}

}  // namespace ctq::history
