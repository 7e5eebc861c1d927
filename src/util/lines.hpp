#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "ctq/bytes.hpp"

namespace ctq {

/// The kernel copies file data up to twice as fast if the buffer's address and the file offset are equal modulo this.
inline constexpr size_t read_alignment = 64;

template <size_t Size>
struct alignas(read_alignment) ReadBuffer {
    std::array<char, Size> bytes;
};

/// A buffer of complete input lines. At least `padding` readable line feeds follow `text`, so that a parser needs no
/// bounds checks.
struct Chunk {
    static constexpr size_t capacity = size_t{256} * 1024;
    static constexpr size_t padding = 64;

    using Buffer = ReadBuffer<read_alignment + capacity + padding>;
    std::unique_ptr<Buffer> buffer = std::make_unique_for_overwrite<Buffer>();
    std::string_view text;
    /// The byte offset of `text` in the input.
    uint64_t offset = 0;
    /// True if `text` is only the prefix of a line that exceeds `capacity`.
    bool is_overlong = false;
};

/// Splits input into chunks at line boundaries, in constant memory.
class ChunkReader {
public:
    /// Each character of `terminators` ends a line.
    explicit ChunkReader(Source source, std::string_view terminators = "\n\r")
        : source_(std::move(source)), terminators_(terminators) {}

    /// Fills `chunk`, and returns false at the end of the input. If the previous chunk was overlong, call
    /// `skip_overlong_line` first.
    bool read_chunk(Chunk& chunk);
    /// Discards the remainder of an overlong line, and returns its length without the terminator.
    uint64_t skip_overlong_line();

private:
    size_t fill_buffer(char* buffer);

    Source source_;
    std::string_view terminators_;
    std::string carry_over_;
    uint64_t offset_ = 0;
    bool is_exhausted_ = false;
};

/// Advances `cursor`, which points at a line terminator, past it. CRLF counts as one terminator.
inline void skip_line_end(const char*& cursor, const char* end) {
    cursor += cursor[0] == '\r' && cursor + 1 < end && cursor[1] == '\n' ? 2 : 1;
}

/// Calls `on_line` for every line that ends in a line feed, truncated to `max_line_length` bytes.
void for_each_line(const Source& source, const std::function<void(std::string_view)>& on_line,
                   size_t max_line_length = SIZE_MAX);

void copy_all(const Source& source, const Sink& sink);

/// Returns a source that reads `text`, which must outlive it.
Source make_string_source(std::string_view text);

/// Returns a payload that owns `lines`, which must be normalized and end with a line feed.
EnqueuePayload make_payload(std::string lines);

}  // namespace ctq
