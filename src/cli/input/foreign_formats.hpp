#pragma once

#include <string_view>

#include "cli/input/input.hpp"

// Recognizes files of other tools that a reader would misread or reject with a misleading cause. Each function examines
// `leading_text`, the start of `input`, and throws through `input` with the name of the format.

namespace ctq::cli {

/// Rejects a compressed file or a ZIP archive.
void reject_compressed_file(const Input& input, std::string_view leading_text);

/// Rejects a checksum manifest or a hashdeep list, if one of the first `line_count` lines belongs to one.
void reject_checksum_list(const Input& input, std::string_view leading_text, size_t line_count);

/// Rejects a list of objects whose first line is a header, as psql writes one with `--csv` or without its footer.
void reject_header_line(const Input& input, std::string_view leading_text);

}  // namespace ctq::cli
