#include "util/lines.hpp"

#include <algorithm>
#include <cstring>

#include "util/text.hpp"

namespace ctq {

size_t ChunkReader::fill_buffer(char* buffer) {
    size_t size = carry_over_.copy(buffer, Chunk::capacity);
    carry_over_.clear();
    while (size < Chunk::capacity && !is_exhausted_) {
        const size_t byte_count = source_({buffer + size, Chunk::capacity - size});
        is_exhausted_ = byte_count == 0;
        size += byte_count;
    }
    return size;
}

bool ChunkReader::read_chunk(Chunk& chunk) {
    char* buffer = chunk.buffer->bytes.data() + offset_ % read_alignment;
    std::string_view text{buffer, fill_buffer(buffer)};
    chunk.is_overlong = false;
    if (!is_exhausted_) {
        // The last byte is excluded from the search, because it may be the CR of a CRLF that spans two chunks.
        size_t end = text.find_last_of(terminators_, text.size() - 2);
        chunk.is_overlong = end == std::string_view::npos;
        if (chunk.is_overlong) {
            end = text.size() - 2;
        } else if (text.substr(end, 2) == "\r\n") {
            ++end;
        }
        carry_over_ = text.substr(end + 1);
        text = text.substr(0, end + 1);
    }
    std::memset(buffer + text.size(), '\n', Chunk::padding);
    chunk.text = text;
    chunk.offset = offset_;
    offset_ += text.size();
    return !text.empty();
}

uint64_t ChunkReader::skip_overlong_line() {
    const uint64_t start = offset_;
    Chunk chunk;
    while (read_chunk(chunk)) {
        if (chunk.is_overlong) continue;
        const char* end = chunk.text.data() + chunk.text.size();
        const size_t length = std::min(chunk.text.find_first_of(terminators_), chunk.text.size());
        const char* cursor = chunk.text.data() + length;
        if (cursor < end) skip_line_end(cursor, end);
        carry_over_.insert(carry_over_.begin(), cursor, end);
        offset_ -= static_cast<uint64_t>(end - cursor);
        return chunk.offset + length - start;
    }
    return offset_ - start;
}

void copy_all(const Source& source, const Sink& sink) {
    const Chunk chunk;
    char* buffer = chunk.buffer->bytes.data();
    while (const size_t byte_count = source({buffer, Chunk::capacity})) sink({buffer, byte_count});
}

void for_each_line(const Source& source, const std::function<void(std::string_view)>& on_line, size_t max_line_length) {
    std::string partial_line;
    copy_all(source, [&](std::string_view text) {
        for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
            const std::string_view line_suffix = text.substr(0, std::min(end, max_line_length - partial_line.size()));
            on_line(partial_line.empty() ? line_suffix : partial_line.append(line_suffix));
            partial_line.clear();
            text.remove_prefix(end + 1);
        }
        partial_line += text.substr(0, max_line_length - partial_line.size());
    });
}

Source make_string_source(std::string_view text) {
    return [text](std::span<char> buffer) mutable {
        const size_t byte_count = text.copy(buffer.data(), buffer.size());
        text.remove_prefix(byte_count);
        return byte_count;
    };
}

EnqueuePayload make_payload(std::string lines) {
    const auto line_count = static_cast<uint64_t>(std::ranges::count(lines, '\n'));
    return {line_count, [lines = std::move(lines)](const Sink& sink) { sink(lines); }};
}

}  // namespace ctq
