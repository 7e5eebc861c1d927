#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ctq::history {

/// Appends `text` to `out` as one zstd frame with a checksum.
void append_compressed(std::string& out, std::string_view text);
/// Replaces `text` with the content of `frame`. Throws `CorruptionError`, also if that exceeds `max_content_bytes`. The
/// default is far more than any segment holds, and keeps a corrupt content size from exhausting memory.
void decompress_frame(std::string_view frame, std::string& text, uint64_t max_content_bytes = uint64_t{2} << 30);

}  // namespace ctq::history
