#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "ctq/history.hpp"

namespace ctq {

/// Returns the SHA-256 digest of the concatenation of `parts`.
Digest compute_sha256(std::initializer_list<std::string_view> parts);

inline std::string_view as_bytes(const Digest& digest) {
    return {reinterpret_cast<const char*>(digest.data()), digest.size()};
}
/// Returns 64 lower-case hexadecimal digits.
std::string format_digest(const Digest& digest);
std::optional<Digest> parse_digest(std::string_view hex_digits);

}  // namespace ctq
