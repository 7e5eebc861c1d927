#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ctq {

/// A set of small non-negative integers, such as line numbers. It uses one bit for each number up to the largest.
class Bitmap {
public:
    bool contains(uint64_t number) const {
        return number / 64 < words_.size() && (words_[number / 64] & get_bit_mask(number)) != 0;
    }
    void insert(uint64_t number) {
        if (number / 64 >= words_.size()) words_.resize(number / 64 + 1);
        words_[number / 64] |= get_bit_mask(number);
    }
    /// Adds the half-open range [`begin`, `end`).
    void insert(uint64_t begin, uint64_t end);
    void insert(const Bitmap& other);
    void erase(const Bitmap& other);

    bool empty() const { return words_.empty(); }
    /// True if any number in the half-open range [`begin`, `end`) is in the set.
    bool contains_any(uint64_t begin, uint64_t end) const {
        const uint64_t next_number = find_next(begin, true);
        return next_number < end && contains(next_number);
    }
    uint64_t size() const;

    /// Returns the lengths of alternating absent and present runs: {2, 3, 4, 9} is "2,3,4,1".
    std::string encode_run_lengths() const;

private:
    static uint64_t get_bit_mask(uint64_t number) { return uint64_t{1} << (number % 64); }
    /// Returns the first number from `position` on whose membership equals `is_present`. If no stored word has one, the
    /// result is beyond the last word.
    uint64_t find_next(uint64_t position, bool is_present) const;

    std::vector<uint64_t> words_;
};

struct Range {
    uint64_t begin = 0;
    uint64_t end = 0;
};

/// Returns the encoding of `Bitmap::encode_run_lengths` for `sorted_numbers`, which must be strictly ascending.
std::string encode_run_lengths(const std::vector<uint64_t>& sorted_numbers);

/// Parses the output of `encode_run_lengths` into half-open ranges. Throws `CorruptionError` if `encoded_text` is
/// malformed or contains a number that is not below `limit`.
std::vector<Range> parse_run_lengths(std::string_view encoded_text, uint64_t limit);

}  // namespace ctq
