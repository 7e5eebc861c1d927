#include "util/bloom_filter.hpp"

#include <utility>

namespace ctq {
namespace {

constexpr int filter_probe_count = 6;

/// Returns the byte offset and the bit mask that probe number `probe` for `hash` tests.
std::pair<size_t, char> get_filter_bit(uint64_t hash, int probe, size_t filter_bytes) {
    const auto mixed_hash = static_cast<uint32_t>(hash + static_cast<uint64_t>(probe) * (hash >> 32));
    const uint64_t bit_index = (uint64_t{mixed_hash} * filter_bytes * 8) >> 32;
    return {bit_index / 8, static_cast<char>(1U << (bit_index % 8))};
}

}  // namespace

void add_to_bloom_filter(std::span<char> filter, uint64_t hash) {
    for (int probe = 0; probe < filter_probe_count; ++probe) {
        const auto [offset, mask] = get_filter_bit(hash, probe, filter.size());
        filter[offset] = static_cast<char>(filter[offset] | mask);
    }
}

bool may_be_in_bloom_filter(std::span<const char> filter, uint64_t hash) {
    for (int probe = 0; probe < filter_probe_count; ++probe) {
        const auto [offset, mask] = get_filter_bit(hash, probe, filter.size());
        if ((filter[offset] & mask) == 0) return false;
    }
    return true;
}

}  // namespace ctq
