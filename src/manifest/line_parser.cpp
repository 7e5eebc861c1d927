#include "manifest/line_parser.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/hex.hpp>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <cctype>
#include <ranges>
#include <utility>

#include "util/text.hpp"

namespace ctq::manifest {
namespace {

using Result = LineParser::Result;

// Both are indexed by `Algorithm`.
constexpr std::array<std::string_view, 6> algorithm_names{"md5", "sha1", "sha224", "sha256", "sha384", "sha512"};
constexpr std::array<size_t, 6> digest_sizes{16, 20, 28, 32, 48, 64};

template <class... Arguments>
std::unexpected<std::string> make_error(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
    return std::unexpected(fmt::format(message, std::forward<Arguments>(arguments)...));
}

/// Returns a record with the digest in `hex_digits`, which must have the length of `algorithm` if that is set.
Result make_record(std::string_view hex_digits, std::optional<Algorithm> algorithm, std::string path) {
    std::optional<Record> record = parse_bare_digest(hex_digits);
    if (!record || (algorithm && record->algorithm != algorithm)) {
        return make_error("expected {} digest in hexadecimal, found {}",
                          algorithm ? fmt::format("a {}", to_string(*algorithm)) : "an MD5, SHA-1 or SHA-2",
                          quote(hex_digits));
    }
    if (path.empty()) return make_error("expected a path after the digest");
    if (path.contains('\0')) return make_error("the path {} contains a NUL byte", quote(path));
    record->path = std::move(path);
    return record;
}

/// Decodes the escape sequences that md5sum writes in a line that starts with a backslash.
std::expected<std::string, std::string> unescape_path(std::string_view text) {
    constexpr std::string_view escape_letters = "\\nr";
    constexpr std::string_view escaped_characters = "\\\n\r";
    std::string path;
    for (size_t i = 0; i < text.size(); ++i) {
        if (text[i] != '\\') {
            path += text[i];
            continue;
        }
        const size_t index = ++i < text.size() ? escape_letters.find(text[i]) : std::string_view::npos;
        if (index == std::string_view::npos) return make_error("invalid escape sequence in the path {}", quote(text));
        path += escaped_characters[index];
    }
    return path;
}

/// Parses `DIGEST  PATH`, `DIGEST *PATH`, `DIGEST PATH` or `ALGORITHM (PATH) = DIGEST`.
Result parse_sum_line(std::string_view line) {
    const bool is_escaped = line.starts_with('\\');
    if (is_escaped) line.remove_prefix(1);
    const size_t word_end = std::min(line.find_first_of(" \t("), line.size());
    std::string_view hex_digits = line.substr(0, word_end);
    std::string_view path = line.substr(std::min(word_end + 1, line.size()));
    const auto algorithm = word_end <= 8 ? parse_algorithm(hex_digits) : std::nullopt;
    if (algorithm) {
        // The path may contain parentheses and equals signs, and the digest cannot.
        const size_t open_offset = line.find('(');
        const size_t close_offset = line.rfind(')');
        const std::string_view assignment = trim(line.substr(std::min(close_offset, line.size() - 1) + 1));
        if (open_offset > word_end + 1 || close_offset < open_offset || !assignment.starts_with('='))
            return make_error("expected ALGORITHM (PATH) = DIGEST, found {}", quote(line));
        path = line.substr(open_offset + 1, close_offset - open_offset - 1);
        hex_digits = trim(assignment.substr(1));
    } else if (path.starts_with(' ') || path.starts_with('*')) {
        path.remove_prefix(1);
    }
    if (!is_escaped) return make_record(hex_digits, algorithm, std::string(path));
    return unescape_path(path).and_then(
        [&](std::string unescaped_path) { return make_record(hex_digits, algorithm, std::move(unescaped_path)); });
}

/// RFC 8493 encodes only these three characters, so any other `%` stands for itself.
std::string decode_bag_path(std::string_view text, bool encodes_percent) {
    std::string path(text);
    if (!path.contains('%')) return path;
    boost::ireplace_all(path, "%0A", "\n");
    boost::ireplace_all(path, "%0D", "\r");
    if (encodes_percent) boost::replace_all(path, "%25", "%");
    return path;
}

Result parse_bag_line(std::string_view line, const BagRules& rules) {
    const size_t digest_end = std::min(line.find_first_of(" \t"), line.size());
    std::string_view path = line.substr(std::min(line.find_first_not_of(" \t", digest_end), line.size()));
    // Bags that were made with md5sum have its marker of binary mode, and may have a leading dot.
    if (path.starts_with('*')) path.remove_prefix(1);
    while (path.starts_with("./")) path.remove_prefix(2);
    const auto is_parent_reference = [](const auto& component) { return std::string_view(component) == ".."; };
    if (path.starts_with('/') || path.starts_with('~') ||
        std::ranges::any_of(std::views::split(path, '/'), is_parent_reference))
        return make_error("the path {} leaves the bag", quote(path));
    if (rules.is_payload && !path.empty() && !path.starts_with("data/"))
        return make_error("the path {} is outside the bag's payload; expected one that starts with data/", quote(path));
    return make_record(line.substr(0, digest_end), rules.algorithm, decode_bag_path(path, rules.encodes_percent));
}

}  // namespace

std::string_view to_string(Algorithm algorithm) {
    return algorithm_names.at(std::to_underlying(algorithm));
}

size_t get_digest_bytes(Algorithm algorithm) {
    return digest_sizes.at(std::to_underlying(algorithm));
}

std::optional<Algorithm> parse_algorithm(std::string_view name) {
    std::string normalized_name = boost::to_lower_copy(std::string(name));
    boost::replace_first(normalized_name, "sha2-", "sha");
    std::erase(normalized_name, '-');
    const auto* match = std::ranges::find(algorithm_names, normalized_name);
    if (match == algorithm_names.end()) return std::nullopt;
    return static_cast<Algorithm>(match - algorithm_names.begin());
}

std::optional<Record> parse_bare_digest(std::string_view hex_digits) {
    const auto* size = std::ranges::find(digest_sizes, hex_digits.size() / 2);
    const auto is_hex_digit = [](unsigned char character) { return std::isxdigit(character) != 0; };
    if (size == digest_sizes.end() || hex_digits.size() % 2 != 0 || !std::ranges::all_of(hex_digits, is_hex_digit))
        return std::nullopt;
    Record record{static_cast<Algorithm>(size - digest_sizes.begin()), std::string(*size, '\0')};
    boost::algorithm::unhex(hex_digits, record.digest.begin());
    return record;
}

Result LineParser::parse_line(std::string_view line) {
    if (trim(line).empty()) return std::nullopt;
    if (bag_rules_) return parse_bag_line(line, *bag_rules_);
    if (line.starts_with('#')) return std::nullopt;
    if (line.starts_with("%%%% ")) return parse_hashdeep_header(line.substr(5));
    return hashdeep_column_count_ > 0 ? parse_hashdeep_line(line) : parse_sum_line(line);
}

Result LineParser::parse_hashdeep_header(std::string_view line) {
    if (line.starts_with("HASHDEEP-")) return std::nullopt;
    const StringList columns = split(line, ',');
    std::optional<Algorithm> strongest;
    for (size_t column = 0; column < columns.size(); ++column) {
        const auto algorithm = parse_algorithm(columns[column]);
        if (algorithm <= strongest) continue;
        strongest = algorithm;
        hashdeep_digest_column_ = column;
    }
    if (!strongest || columns.back() != "filename")
        return make_error("expected hashdeep columns with md5, sha1 or sha256, and filename last; found {}",
                          quote(line));
    hashdeep_algorithm_ = *strongest;
    hashdeep_column_count_ = columns.size() - 1;
    return std::nullopt;
}

Result LineParser::parse_hashdeep_line(std::string_view line) const {
    std::string_view hex_digits;
    for (size_t column = 0; column < hashdeep_column_count_; ++column) {
        const std::string_view cell = consume_token(line, ',');
        if (column == hashdeep_digest_column_) hex_digits = cell;
    }
    // The file name comes last, and may contain commas.
    return make_record(hex_digits, hashdeep_algorithm_, std::string(line));
}

}  // namespace ctq::manifest
