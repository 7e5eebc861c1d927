#include "queue/export_format.hpp"

#include <doctest/doctest.h>

#include "util/lines.hpp"
#include "util/record.hpp"

namespace ctq {
namespace {

using FrameList = std::vector<std::pair<FrameKind, std::string>>;

std::string encode_test_export(const FrameList& frames) {
    std::string bytes;
    FrameWriter writer([&](std::string_view part) { bytes += part; });
    for (const auto& [kind, content] : frames) writer.write_frame(kind, content);
    writer.write_end_frame();
    return bytes;
}

/// Returns the error with which `read_export` rejects `bytes`, if any.
std::optional<ErrorKind> find_export_error(std::string_view bytes) {
    try {
        ExportWriter sink(ignore);
        read_export(make_string_source(bytes), "the test", sink);
        return std::nullopt;
    } catch (const Error& error) {
        return error.kind();
    }
}

std::string encode_queue_export(const std::string& name, const std::string& states, const std::string& lines) {
    return encode_test_export(
        {{FrameKind::queue, name + "\t0\t2\t2\t0\t0\t\n"}, {FrameKind::states, states}, {FrameKind::entries, lines}});
}

constexpr const char* one_entry_state = "1\t1700000000000\t0\t0\t0\t\n";

TEST_CASE("every truncation and every changed byte of an export is detected") {
    const std::string bytes = encode_queue_export("q", one_entry_state, "u|1|t|object\n");
    REQUIRE(find_export_error(bytes) == std::nullopt);
    for (size_t offset = 0; offset < bytes.size(); ++offset) {
        CAPTURE(offset);
        CHECK(find_export_error(bytes.substr(0, offset)) == ErrorKind::invalid_data);
        std::string changed_bytes = bytes;
        changed_bytes[offset] ^= 1;
        CHECK(find_export_error(changed_bytes) == ErrorKind::invalid_data);
    }
}

TEST_CASE("an export's queue names and entries are validated") {
    for (const char* name : {"", "../q", "a/b", ".ctq", "-q"})
        CHECK(find_export_error(encode_queue_export(name, one_entry_state, "u|1|t|o\n")) == ErrorKind::invalid_data);
    for (const char* lines : {"", "no entry\n", "u|1|t|-option\n", "u|1|t|a\nu|1|t|b\n"})
        CHECK(find_export_error(encode_queue_export("q", one_entry_state, lines)) == ErrorKind::invalid_data);
}

TEST_CASE("a frame beyond the size limit is refused before its payload is read") {
    const std::string bytes = encode_record("ctq export", 1) + encode_record("log", 2, max_frame_payload_bytes + 1, 0);
    ExportWriter sink(ignore);
    CHECK_THROWS_WITH(read_export(make_string_source(bytes), "the test", sink), doctest::Contains("exceeds the limit"));
}

TEST_CASE("an export of a newer version asks for an upgrade") {
    CHECK(find_export_error(encode_record("ctq export", 2)) == ErrorKind::config);
}

}  // namespace
}  // namespace ctq
