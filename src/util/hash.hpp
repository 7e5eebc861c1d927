#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>
#include <string_view>

namespace ctq {

inline uint64_t hash_bytes(std::string_view bytes) {
    return XXH3_64bits(bytes.data(), bytes.size());
}

/// Computes the same hash as `hash_bytes` incrementally.
class StreamingHash {
public:
    StreamingHash() { XXH3_64bits_reset(&state_); }
    void add_bytes(std::string_view bytes) { XXH3_64bits_update(&state_, bytes.data(), bytes.size()); }
    uint64_t get_digest() const { return XXH3_64bits_digest(&state_); }

private:
    XXH3_state_t state_{};
};

}  // namespace ctq
