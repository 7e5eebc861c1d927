// Parses the input's lines as a plain manifest and as a bag's, and checks what every record must satisfy.

#include <cstdlib>

#include "manifest/line_parser.hpp"
#include "util/text.hpp"

namespace {

void check_manifest_records(std::string_view text, std::optional<ctq::manifest::BagRules> bag_rules) {
    ctq::manifest::LineParser parser(bag_rules);
    while (!text.empty()) {
        const auto record = parser.parse_line(ctq::consume_token(text, '\n')).value_or(std::nullopt);
        if (!record) continue;
        if (record->digest.size() != get_digest_bytes(record->algorithm)) std::abort();
        if (record->path.empty() || record->path.contains('\0')) std::abort();
        if (bag_rules && (!record->path.starts_with("data/") || (record->path + "/").contains("/../"))) std::abort();
    }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
    const std::string_view text(data, size);
    check_manifest_records(text, std::nullopt);
    check_manifest_records(text, ctq::manifest::BagRules());
    return 0;
}
