#pragma once

#include <string>
#include <string_view>

namespace ctq::worker {

/// Returns `text` with only the last non-empty version of each line that carriage returns rewrite, as a progress meter
/// does. CR LF becomes LF.
std::string collapse_rewritten_lines(std::string_view text);

/// Appends the next `bytes` of a stream to `buffer`, and collapses its lines. A final carriage return stays, because
/// the following byte determines whether it rewrites the line.
void append_and_collapse_lines(std::string& buffer, std::string_view bytes);

/// Returns the offset in `line`, which has no line feed, at which its last non-empty version begins.
size_t find_last_line_version(std::string_view line);

}  // namespace ctq::worker
