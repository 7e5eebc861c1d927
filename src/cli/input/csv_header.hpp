#pragma once

#include "cli/input/input.hpp"
#include "util/text.hpp"

namespace ctq::cli {

struct CsvHeader {
    char separator = ',';
    StringList column_names;
    /// The index of the requested column in `column_names`.
    size_t column_index = 0;
    /// The byte offset and the 1-based line number of the header row.
    size_t offset = 0;
    uint64_t line_number = 1;
};

/// Finds the first row of `leading_text` that has a cell named `column`, and skips the title lines before it. Detects
/// `separator` if it is unset. Returns `nullopt` for a file with no rows. Throws through `input` if no row has the
/// column, if that row may be data, or if the separator is ambiguous.
std::optional<CsvHeader> find_header(const Input& input, std::string_view leading_text, std::string_view column,
                                     std::optional<char> separator);

}  // namespace ctq::cli
