#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "util/text.hpp"

namespace ctq::report {

/// Escapes `name` for a Prometheus label, which must be UTF-8. In a name that is not, each non-ASCII byte becomes
/// "/xx". Queue names contain no slash, so distinct queues keep distinct labels.
inline std::string escape_label_value(std::string_view name) {
    const bool is_valid_utf8 = is_utf8(name);
    std::string text;
    for (const char character : name) {
        if (character == '\\' || character == '"' || character == '\n') text += '\\';
        const auto byte = static_cast<unsigned char>(character == '\n' ? 'n' : character);
        text += is_valid_utf8 || byte < 0x80 ? std::string(1, static_cast<char>(byte)) : fmt::format("/{:02x}", byte);
    }
    return text;
}

}  // namespace ctq::report
