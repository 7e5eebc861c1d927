// Reads the input as an export, and as the contents of frames that get valid checksums. Whatever the parser accepts
// must survive being written and read again.

#include <cstdlib>

#include "queue/export_format.hpp"
#include "util/lines.hpp"
#include "util/text.hpp"

namespace {

std::string rewrite_export(std::string_view bytes) {
    std::string output;
    ctq::ExportWriter writer([&](std::string_view part) { output += part; });
    ctq::read_export(ctq::make_string_source(bytes), "the input", writer);
    writer.write_end();
    return output;
}

void check_export(std::string_view bytes) {
    std::string rewritten;
    try {
        rewritten = rewrite_export(bytes);
    } catch (const ctq::Error& error) {
        if (error.kind() != ctq::ErrorKind::invalid_data && error.kind() != ctq::ErrorKind::config) std::abort();
        return;
    }
    if (rewrite_export(rewritten) != rewritten) std::abort();
}

/// In `text`, a zero byte ends a frame, whose first byte selects its kind and its number.
std::string make_frames(std::string_view text) {
    constexpr auto kind_count = static_cast<unsigned>(ctq::FrameKind::end);
    std::string output;
    ctq::FrameWriter writer([&](std::string_view part) { output += part; });
    while (!text.empty()) {
        const std::string_view frame = ctq::consume_token(text, '\0');
        if (frame.empty()) continue;
        const auto selector = static_cast<unsigned char>(frame.front());
        writer.write_frame(static_cast<ctq::FrameKind>(selector % kind_count), frame.substr(1), selector / kind_count);
    }
    writer.write_end_frame();
    return output;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
    const std::string_view text(data, size);
    check_export(text);
    check_export(make_frames(text));
    return 0;
}
