#pragma once

#include <expected>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ctq::manifest {

/// From the weakest to the strongest.
enum class Algorithm : unsigned char { md5, sha1, sha224, sha256, sha384, sha512 };

/// Returns the lower-case name, such as "sha256".
std::string_view to_string(Algorithm algorithm);
/// Accepts any case, and the spellings "SHA-256" and "SHA2-256".
std::optional<Algorithm> parse_algorithm(std::string_view name);
size_t get_digest_bytes(Algorithm algorithm);

/// One file's digest, as a manifest's line gives it.
struct Record {
    Algorithm algorithm = Algorithm::md5;
    /// The digest's bytes.
    std::string digest;
    /// Decoded, and as the manifest has it: relative to the manifest's directory, or absolute.
    std::string path;
};

/// What a BagIt manifest's name and its bag's declaration say about its lines.
struct BagRules {
    Algorithm algorithm = Algorithm::md5;
    /// False for a tag manifest, whose paths are not below data/.
    bool is_payload = true;
    /// Only BagIt 1.0 and later encode `%` as `%25`.
    bool encodes_percent = true;
};

/// Parses the lines of one manifest, in order. It reads the output of md5sum and the sha*sum programs, tagged or not,
/// hashdeep lists, and with `bag_rules` a BagIt manifest.
class LineParser {
public:
    using Result = std::expected<std::optional<Record>, std::string>;

    explicit LineParser(std::optional<BagRules> bag_rules = std::nullopt) : bag_rules_(bag_rules) {}

    /// `line` has no line end. Returns no record for a blank line, a comment or a header. Of a hashdeep line's digests,
    /// it returns the strongest.
    Result parse_line(std::string_view line);

private:
    Result parse_hashdeep_header(std::string_view line);
    Result parse_hashdeep_line(std::string_view line) const;

    std::optional<BagRules> bag_rules_;
    /// The number of columns before a hashdeep list's file name, or 0 if no header has been read.
    size_t hashdeep_column_count_ = 0;
    size_t hashdeep_digest_column_ = 0;
    Algorithm hashdeep_algorithm_ = Algorithm::md5;
};

/// Parses a digest without a path, and tells its algorithm from its length.
std::optional<Record> parse_bare_digest(std::string_view hex_digits);

}  // namespace ctq::manifest
