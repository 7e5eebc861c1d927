#include "entry/reader.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <bit>
#include <cstring>

#include "entry/syntax.hpp"
#include "util/text.hpp"

namespace ctq {
namespace {

/// Bit `i` of each mask describes byte `i` of a 64-byte block.
struct ByteMasks {
    uint64_t separators = 0;
    uint64_t controls = 0;
};

ByteMasks classify_bytes(const char* bytes) {
    ByteMasks masks;
#ifdef __SSE2__
#pragma GCC unroll 4
    for (size_t i = 0; i < 64; i += 16) {
        const __m128i vector = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + i));
        const auto compare_bytes = [](__m128i value, char c) { return _mm_cmpeq_epi8(value, _mm_set1_epi8(c)); };
        const __m128i low_controls = compare_bytes(_mm_and_si128(vector, _mm_set1_epi8('\xe0')), 0);
        masks.separators |= static_cast<uint64_t>(_mm_movemask_epi8(compare_bytes(vector, '|'))) << i;
        masks.controls |=
            static_cast<uint64_t>(_mm_movemask_epi8(_mm_or_si128(low_controls, compare_bytes(vector, '\x7f')))) << i;
    }
#else
    for (size_t i = 0; i < 64; ++i) {
        masks.separators |= static_cast<uint64_t>(bytes[i] == '|') << i;
        masks.controls |= static_cast<uint64_t>(is_control(bytes[i])) << i;
    }
#endif
    return masks;
}

/// The structure of a line up to its first control character, which is normally its terminator.
struct LineLayout {
    size_t length = 0;
    size_t separator_count = 0;
    /// The offsets of the last three `|` separators.
    size_t first_separator = 0;
    size_t second_separator = 0;
    size_t third_separator = 0;
};

LineLayout scan_line(const char* line) {
    LineLayout result;
    for (size_t block_offset = 0;; block_offset += 64) {
        auto [separators, controls] = classify_bytes(line + block_offset);
        for (separators &= (controls - 1) & ~controls; separators != 0; separators &= separators - 1) {
            ++result.separator_count;
            result.first_separator = result.second_separator;
            result.second_separator = result.third_separator;
            result.third_separator = block_offset + static_cast<size_t>(std::countr_zero(separators));
        }
        if (controls != 0) {
            result.length = block_offset + static_cast<size_t>(std::countr_zero(controls));
            return result;
        }
    }
}

bool is_line_end(char c) {
    return c == '\n' || c == '\r';
}

uint64_t count_line_feeds(std::string_view text) {
    // Summing into a `uint8_t` lets the compiler vectorize the loop. `block_size` is below 256, so the sum cannot
    // overflow.
    constexpr size_t block_size = 240;
    uint64_t line_count = 0;
    for (; text.size() >= block_size; text.remove_prefix(block_size)) {
        uint8_t block_count = 0;
        for (size_t i = 0; i < block_size; ++i) block_count += text[i] == '\n' ? 1 : 0;
        line_count += block_count;
    }
    return line_count + static_cast<uint64_t>(std::ranges::count(text, '\n'));
}

/// True only if `normalize_line` would return `line` unchanged. A false negative only selects the slow path.
bool is_already_normalized(const char* line, const LineLayout& layout) {
    constexpr size_t header_length = 23;
    const auto [length, separator_count, first_separator, second_separator, third_separator] = layout;
    if (separator_count != 3 || first_separator == 0 || third_separator + 1 == length || length > max_line_bytes)
        return false;
    if (line[0] == byte_order_mark[0] || (length == header_length && first_separator == 4)) return false;
    const auto has_space_at = [line](auto... indexes) { return ((line[indexes] == ' ') || ...); };
    if (has_space_at(0, first_separator - 1, first_separator + 1, second_separator - 1, third_separator + 1,
                     length - 1))
        return false;
    return line[third_separator + 1] != '-' &&
           is_normalized_task_list({line + second_separator + 1, third_separator - second_separator - 1});
}

}  // namespace

[[gnu::always_inline]] inline void EntryReader::parse_line(const char*& cursor, Block& block) {
    const char* line = cursor;
    const LineLayout layout = scan_line(line);
    cursor += layout.length;
    if (is_line_end(*cursor) && is_already_normalized(line, layout)) {
        ScannedEntry& scanned = block.entries.emplace_back();
        scanned.entry =
            Entry({line, layout.length}, layout.first_separator, layout.second_separator, layout.third_separator);
        scanned.id = first_id_ + line_count_;
        return;
    }

    while (!is_line_end(*cursor)) ++cursor;
    parse_line_slow({line, static_cast<size_t>(cursor - line)}, block);
}

void EntryReader::parse_line_slow(std::string_view text, Block& block) {
    const ParseError error = normalize_line(text, normalized_line_);
    if (error == ParseError::none) {
        auto* copy = static_cast<char*>(block.normalized_lines.allocate(normalized_line_.size(), 1));
        normalized_line_.copy(copy, normalized_line_.size());
        block.entries.push_back({.entry = Entry(normalized_line_).rebase(copy), .id = first_id_ + line_count_});
    } else if (error != ParseError::blank) {
        const auto offset = block.chunk.offset + static_cast<uint64_t>(text.data() - block.chunk.text.data());
        block.invalid_lines.push_back({line_count_, offset, text.size(), text});
    }
}

bool EntryReader::read_block(Block& block) {
    block.entries.clear();
    block.invalid_lines.clear();
    block.normalized_lines.release();
    if (!chunk_reader_.read_chunk(block.chunk)) return false;

    if (const std::string_view text = block.chunk.text;
        is_range_requested && text.ends_with('\n') && !block.chunk.is_overlong && !text.contains('\r')) {
        const uint64_t line_count = count_line_feeds(text);
        if (!is_range_requested(first_id_ + line_count_, first_id_ + line_count_ + line_count)) {
            line_count_ += line_count;
            return true;
        }
    }
    const char* end = block.chunk.text.data() + block.chunk.text.size();
    for (const char* cursor = block.chunk.text.data(); cursor < end; ++line_count_) {
        parse_line(cursor, block);
        skip_line_end(cursor, end);
    }
    return true;
}

void EntryReader::finish_overlong_line(Block& block) {
    if (block.chunk.is_overlong) block.invalid_lines.back().length += chunk_reader_.skip_overlong_line();
}

}  // namespace ctq
