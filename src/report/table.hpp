#pragma once

#include <fmt/format.h>

#include <cassert>
#include <string>
#include <vector>

#include "util/text.hpp"

namespace ctq::report {

/// Returns `rows` as aligned columns, with control characters escaped. `alignment` has one letter per column: `l` for
/// left or `r` for right.
inline std::string format_table(std::vector<std::vector<std::string>> rows, std::string_view alignment) {
    std::vector<size_t> widths(alignment.size());
    for (auto& row : rows) {
        assert(row.size() <= alignment.size());
        for (size_t i = 0; i < row.size(); ++i) {
            row[i] = escape_control_characters(row[i]);
            widths[i] = std::max(widths[i], get_display_width(row[i]));
        }
    }
    std::string text;
    for (const auto& row : rows) {
        std::string line;
        for (size_t i = 0; i < row.size(); ++i) {
            const std::string padding(widths[i] - get_display_width(row[i]), ' ');
            line += alignment[i] == 'r' ? padding + row[i] : row[i] + padding;
            line += "  ";
        }
        text.append(line, 0, line.find_last_not_of(' ') + 1).push_back('\n');
    }
    return text;
}

}  // namespace ctq::report
