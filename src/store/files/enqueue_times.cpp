#include "store/files/enqueue_times.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "util/lines.hpp"
#include "util/record.hpp"

namespace ctq::files {
namespace {

constexpr const char* enqueue_times_file_name = "enqueued";

struct RangeSummary {
    uint64_t hash = 0;
    uint64_t line_count = 0;
};

/// Counts lines as `EntryReader` does: LF, CR and CRLF each end one.
RangeSummary summarize_range(const os::File& file, uint64_t begin, uint64_t end) {
    std::array<char, size_t{64} * 1024> buffer;
    StreamingHash hash;
    uint64_t line_count = 0;
    bool follows_return = false;
    const Source source = file.make_range_source(begin, end);
    while (const size_t byte_count = source(buffer)) {
        const std::string_view bytes(buffer.data(), byte_count);
        hash.add_bytes(bytes);
        if (!follows_return && !bytes.contains('\r')) {
            line_count += static_cast<uint64_t>(std::ranges::count(bytes, '\n'));
            continue;
        }
        for (const char byte : bytes) {
            if (byte == '\r' || (byte == '\n' && !follows_return)) ++line_count;
            follows_return = byte == '\r';
        }
    }
    return {hash.get_digest(), line_count};
}

std::string encode_enqueue_ranges(const EnqueueRanges& ranges) {
    std::string text;
    for (const EnqueueRange& range : ranges)
        append_record(text, range.file_number, range.offset, range.length, range.hash, range.enqueued_at);
    return text;
}

}  // namespace

void EnqueueRangeBuilder::begin_range(Time enqueued_at) {
    if (range_.length > 0 && range_.enqueued_at != infinite_future) {
        range_.hash = hash_.get_digest();
        ranges_.push_back(range_);
        hash_ = {};
    }
    range_ = {.file_number = range_.file_number, .offset = range_.offset + range_.length, .enqueued_at = enqueued_at};
}

EnqueueRanges EnqueueRangeBuilder::take_ranges() {
    begin_range(infinite_future);
    return std::move(ranges_);
}

EnqueueRanges read_enqueue_ranges(const QueueDirectory& queue) {
    EnqueueRanges ranges;
    const os::File file = queue.open_state_file(enqueue_times_file_name);
    if (!file) return ranges;
    for_each_line(file.make_range_source(0, file.size()), [&](std::string_view line) {
        try {
            RecordReader record(line);
            ranges.push_back({record.read_number<FileNumber>(), record.read_number(), record.read_number(),
                              record.read_number(), record.read_time()});
        } catch (const CorruptionError&) {
            return;
        }
    });
    return ranges;
}

EnqueueRanges select_matching_ranges(const EnqueueRanges& ranges, FileNumber file_number, const os::File& file,
                                     uint64_t size) {
    EnqueueRanges matching_ranges;
    // Files only grow, so a range that does not end before a newer one belongs to earlier content.
    uint64_t end_limit = size;
    for (EnqueueRange range : ranges | std::views::reverse) {
        if (range.file_number != file_number || range.offset > end_limit || range.length > end_limit - range.offset)
            continue;
        const RangeSummary summary = summarize_range(file, range.offset, range.offset + range.length);
        if (summary.hash != range.hash) continue;
        range.line_count = summary.line_count;
        matching_ranges.push_back(range);
        end_limit = range.offset;
    }
    std::ranges::reverse(matching_ranges);

    EnqueueRange previous_range;
    for (EnqueueRange& range : matching_ranges) {
        range.first_line =
            previous_range.first_line + previous_range.line_count +
            summarize_range(file, previous_range.offset + previous_range.length, range.offset).line_count;
        previous_range = range;
    }
    return matching_ranges;
}

void append_enqueue_ranges(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, const EnqueueRanges& ranges,
                           bool was_queue_empty) {
    queue_mutex.assert_held(queue.state());
    if (ranges.empty()) return;
    const os::File file = queue.state().open_or_create_file(enqueue_times_file_name);
    // This overwrites a partial record that a crash has left.
    const uint64_t offset = was_queue_empty ? 0 : file.find_last_line_end("\n", file.size());
    if (was_queue_empty) file.truncate(0);
    file.write_at(offset, encode_enqueue_ranges(ranges));
}

void replace_enqueue_ranges(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                            const EnqueueRanges& ranges) {
    queue_mutex.assert_held(queue.state());
    if (ranges.empty()) return queue.state().remove_file(enqueue_times_file_name);
    os::write_file_atomically(queue.state(), enqueue_times_file_name, encode_enqueue_ranges(ranges));
}

}  // namespace ctq::files
