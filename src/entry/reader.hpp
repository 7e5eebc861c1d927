#pragma once

#include <cstdint>
#include <memory_resource>
#include <string>
#include <vector>

#include "ctq/job.hpp"
#include "util/lines.hpp"

namespace ctq {

struct InvalidLine {
    /// The 0-based line number in the input.
    uint64_t line_index = 0;
    /// The byte range of the line in the input, without its terminator.
    uint64_t offset = 0;
    uint64_t length = 0;
    /// The line, or the prefix of an overlong line. Valid until its `Block` is reused.
    std::string_view text;
};

/// A parsed chunk of input. Each entry is a view into `chunk` or into `normalized_lines`.
struct Block {
    Chunk chunk;
    std::pmr::monotonic_buffer_resource normalized_lines;
    /// The id of each entry is the reader's `first_id` plus its line index.
    std::vector<ScannedEntry> entries;
    std::vector<InvalidLine> invalid_lines;
};

/// Parses entries from queue files and from user input, in constant memory.
class EntryReader {
public:
    explicit EntryReader(Source source, uint64_t first_id = 0)
        : chunk_reader_(std::move(source)), first_id_(first_id) {}

    /// Fills `block`, and returns false at the end of the input. An overlong line is alone in its block, and its
    /// remainder is still unread.
    bool read_block(Block& block);
    /// If `block` holds an overlong line, skips its remainder and adds that to the line's `length`.
    void finish_overlong_line(Block& block);
    uint64_t line_count() const { return line_count_; }
    /// An optional predicate: whether any line with an id in `[begin_id, end_id)` is needed. If it returns false,
    /// `read_block` may return that block with no entries and no invalid lines.
    std::function<bool(uint64_t begin_id, uint64_t end_id)> is_range_requested;

private:
    void parse_line(const char*& cursor, Block& block);
    void parse_line_slow(std::string_view text, Block& block);

    ChunkReader chunk_reader_;
    uint64_t first_id_;
    uint64_t line_count_ = 0;
    std::string normalized_line_;
};

}  // namespace ctq
