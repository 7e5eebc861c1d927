#include "util/bitmap.hpp"

#include <fmt/compile.h>

#include <array>
#include <bit>
#include <charconv>

#include "util/record.hpp"

namespace ctq {
namespace {

void append_run_lengths(std::string& text, uint64_t absent_count, uint64_t present_count) {
    std::array<char, 48> buffer;
    const char* end = fmt::format_to(buffer.data(), FMT_COMPILE(",{},{}"), absent_count, present_count);
    text.append(std::string_view(buffer.data(), end).substr(text.empty() ? 1 : 0));
}

}  // namespace

void Bitmap::insert(uint64_t begin, uint64_t end) {
    if (begin >= end) return;
    insert(end - 1);
    for (; begin / 64 < (end - 1) / 64; begin = (begin / 64 + 1) * 64) words_[begin / 64] |= ~(get_bit_mask(begin) - 1);
    words_[begin / 64] |= get_bit_mask(end - 1) - get_bit_mask(begin);
}

void Bitmap::insert(const Bitmap& other) {
    words_.resize(std::max(words_.size(), other.words_.size()));
    for (size_t i = 0; i < other.words_.size(); ++i) words_[i] |= other.words_[i];
}

void Bitmap::erase(const Bitmap& other) {
    for (size_t i = 0; i < std::min(words_.size(), other.words_.size()); ++i) words_[i] &= ~other.words_[i];
    while (!words_.empty() && words_.back() == 0) words_.pop_back();
}

uint64_t Bitmap::size() const {
    uint64_t bit_count = 0;
    for (const uint64_t word : words_) bit_count += static_cast<uint64_t>(std::popcount(word));
    return bit_count;
}

uint64_t Bitmap::find_next(uint64_t position, bool is_present) const {
    for (; position / 64 < words_.size(); position = (position / 64 + 1) * 64) {
        const uint64_t word = (is_present ? words_[position / 64] : ~words_[position / 64]) >> (position % 64);
        if (word != 0) return position + static_cast<uint64_t>(std::countr_zero(word));
    }
    return position;
}

std::string Bitmap::encode_run_lengths() const {
    std::string text;
    uint64_t previous_end = 0;
    for (uint64_t begin = find_next(0, true); contains(begin); begin = find_next(previous_end, true)) {
        const uint64_t end = find_next(begin, false);
        append_run_lengths(text, begin - previous_end, end - begin);
        previous_end = end;
    }
    return text;
}

std::string encode_run_lengths(const std::vector<uint64_t>& sorted_numbers) {
    std::string text;
    uint64_t previous_end = 0;
    for (size_t first_index = 0; first_index < sorted_numbers.size();) {
        size_t last_index = first_index;
        while (last_index + 1 < sorted_numbers.size() &&
               sorted_numbers[last_index + 1] == sorted_numbers[last_index] + 1)
            ++last_index;
        append_run_lengths(text, sorted_numbers[first_index] - previous_end, last_index - first_index + 1);
        previous_end = sorted_numbers[last_index] + 1;
        first_index = last_index + 1;
    }
    return text;
}

std::vector<Range> parse_run_lengths(std::string_view encoded_text, uint64_t limit) {
    std::vector<Range> ranges;
    uint64_t previous_end = 0;
    const auto parse_next_offset = [&] {
        uint64_t length = 0;
        const auto [end, error] = std::from_chars(encoded_text.begin(), encoded_text.end(), length);
        if (error != std::errc{} || (end != encoded_text.end() && *end != ',') || length > limit - previous_end)
            throw CorruptionError(
                fmt::format("expected run lengths that add up to at most {}, found {}", limit, quote(encoded_text)));
        encoded_text = {end == encoded_text.end() ? end : end + 1, encoded_text.end()};
        return previous_end += length;
    };
    while (!encoded_text.empty()) ranges.push_back({parse_next_offset(), parse_next_offset()});
    return ranges;
}

}  // namespace ctq
