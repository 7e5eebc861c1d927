#pragma once

#include <cstdint>
#include <span>

// A Bloom filter is a non-empty array of bytes that start as zero. Its bit positions are part of the stored format.

namespace ctq {

void add_to_bloom_filter(std::span<char> filter, uint64_t hash);
/// False only if `hash` was never added to `filter`.
bool may_be_in_bloom_filter(std::span<const char> filter, uint64_t hash);

}  // namespace ctq
