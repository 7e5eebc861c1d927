#include "manifest/line_parser.hpp"

#include <doctest/doctest.h>
#include <fmt/format.h>

using namespace ctq::manifest;

namespace {

constexpr std::string_view md5_digest = "900150983cd24fb0d6963f7d28e17f72";

/// Returns "ALGORITHM:PATH", "" for a line without a record, or the error. `{}` in `line` is an MD5 digest.
std::string describe_parsed_line(LineParser& parser, std::string_view line) {
    const auto record = parser.parse_line(fmt::format(fmt::runtime(line), md5_digest));
    if (!record) return "error: " + record.error();
    return *record ? fmt::format("{}:{}", to_string((*record)->algorithm), (*record)->path) : "";
}

}  // namespace

TEST_CASE("LineParser reads the forms that md5sum and its relatives write") {
    LineParser parser;
    CHECK(describe_parsed_line(parser, "{}  a b") == "md5:a b");
    CHECK(describe_parsed_line(parser, "{}   leading space ") == "md5: leading space ");
    CHECK(describe_parsed_line(parser, "{} **star") == "md5:*star");
    CHECK(describe_parsed_line(parser, "{} reversed") == "md5:reversed");
    CHECK(describe_parsed_line(parser, R"(\{}  a\nb\\c)") == "md5:a\nb\\c");
    CHECK(describe_parsed_line(parser, R"({}  a\nb)") == R"(md5:a\nb)");
    CHECK(describe_parsed_line(parser, "MD5 (a (1) = b) = {}") == "md5:a (1) = b");
    CHECK(describe_parsed_line(parser, "SHA2-256(a)= {0}{0}") == "sha256:a");
    CHECK(describe_parsed_line(parser, "# comment").empty());
}

TEST_CASE("LineParser names the cause of a malformed line") {
    LineParser parser;
    CHECK(describe_parsed_line(parser, "{}0  a").contains("expected an MD5, SHA-1 or SHA-2 digest"));
    CHECK(describe_parsed_line(parser, "SHA256 (a) = {}").contains("expected a sha256 digest"));
    CHECK(describe_parsed_line(parser, "MD5 a {}").contains("expected ALGORITHM (PATH) = DIGEST"));
    CHECK(describe_parsed_line(parser, "{}").contains("expected a path"));
    CHECK(describe_parsed_line(parser, R"(\{}  a\x)").contains("invalid escape sequence"));
}

TEST_CASE("LineParser takes the strongest column of a hashdeep list") {
    LineParser parser;
    CHECK(describe_parsed_line(parser, "%%%% HASHDEEP-1.0").empty());
    CHECK(describe_parsed_line(parser, "%%%% size,md5,sha256,tiger,filename").empty());
    CHECK(describe_parsed_line(parser, "3,{0},{0}{0},ff,/a,b") == "sha256:/a,b");
    CHECK(describe_parsed_line(parser, "%%%% size,tiger,filename").starts_with("error"));
}

TEST_CASE("LineParser decodes a bag's paths, and refuses those that leave it") {
    LineParser parser(BagRules{});
    CHECK(describe_parsed_line(parser, "{} \t data/a%0Ab%250A%7E") == "md5:data/a\nb%0A%7E");
    CHECK(describe_parsed_line(parser, "{} *./data/..a") == "md5:data/..a");
    for (const char* line : {"{} /etc/passwd", "{} data/../../a", "{} ~/a"})
        CHECK(describe_parsed_line(parser, line).contains("leaves the bag"));
    CHECK(describe_parsed_line(parser, "{} bagit.txt").contains("outside the bag's payload"));
    LineParser older_parser(BagRules{.encodes_percent = false});
    CHECK(describe_parsed_line(older_parser, "{} data/%25") == "md5:data/%25");
}
