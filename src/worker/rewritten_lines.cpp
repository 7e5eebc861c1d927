#include "worker/rewritten_lines.hpp"

#include "util/text.hpp"

namespace ctq::worker {

size_t find_last_line_version(std::string_view line) {
    // If a search finds nothing, npos + 1 is 0.
    return line.substr(0, line.find_last_not_of('\r') + 1).rfind('\r') + 1;
}

std::string collapse_rewritten_lines(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        const bool is_terminated = text.contains('\n');
        std::string_view line = consume_token(text, '\n');
        line.remove_prefix(find_last_line_version(line));
        result += consume_token(line, '\r');
        if (is_terminated) result += '\n';
    }
    return result;
}

void append_and_collapse_lines(std::string& buffer, std::string_view bytes) {
    buffer += bytes;
    if (!buffer.contains('\r')) return;
    const bool ends_with_return = buffer.ends_with('\r');
    buffer = collapse_rewritten_lines(buffer);
    if (ends_with_return) buffer += '\r';
}

}  // namespace ctq::worker
