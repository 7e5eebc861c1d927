#include "util/sha256.hpp"

// The EVP interface would link and initialize all of OpenSSL's providers, which takes longer than a whole enqueue.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <boost/algorithm/hex.hpp>

namespace ctq {

Digest compute_sha256(std::initializer_list<std::string_view> parts) {
    SHA256_CTX context;
    SHA256_Init(&context);
    for (const std::string_view part : parts) SHA256_Update(&context, part.data(), part.size());
    Digest digest;
    SHA256_Final(digest.data(), &context);
    return digest;
}

std::string format_digest(const Digest& digest) {
    return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::optional<Digest> parse_digest(std::string_view hex_digits) {
    Digest digest;
    if (hex_digits.size() != 2 * digest.size() || hex_digits.find_first_not_of("0123456789abcdef") != hex_digits.npos)
        return std::nullopt;
    boost::algorithm::unhex(hex_digits, digest.begin());
    return digest;
}

}  // namespace ctq
