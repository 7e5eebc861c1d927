#include "report/csv_writer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cassert>

#include "util/duration.hpp"
#include "util/text.hpp"

namespace ctq::report {

void CsvWriter::write_header(std::string_view names) const {
    sink_(fmt::format("{}\n", names));
}

CsvWriter& CsvWriter::append_cell(std::string_view text) {
    if (!text.empty()) row_ += text;
    row_ += ',';
    return *this;
}

CsvWriter& CsvWriter::operator<<(std::string_view text) {
    if (text.empty()) return append_cell("");
    row_ += '"';
    // Spreadsheets may skip leading whitespace when they detect a formula.
    const auto* first_nonblank = std::ranges::find_if(
        text, [](char character) { return !is_blank(character) && character != '\r' && character != '\n'; });
    const bool is_formula = first_nonblank != text.end() && (*first_nonblank == '=' || *first_nonblank == '+' ||
                                                             *first_nonblank == '-' || *first_nonblank == '@');
    if (text.front() == '\t' || is_formula) row_ += '\'';
    if (contains_byte_if(text, [](char character) {
            return is_control(character) || character == '"' || (character & 0x80) != 0;
        })) {
        for (const char character : escape_control_characters(text)) row_.append(character == '"' ? 2 : 1, character);
    } else {
        row_ += text;
    }
    row_ += '"';
    return append_cell("");
}

CsvWriter& CsvWriter::operator<<(uint64_t number) {
    return append_cell(fmt::format_int(number).c_str());
}

CsvWriter& CsvWriter::operator<<(Time time) {
    return append_cell(time == epoch ? "" : format_timestamp(time));
}

CsvWriter& CsvWriter::operator<<(std::chrono::microseconds duration) {
    return append_cell(fmt::format("{}.{:06}", duration / 1s, (duration % 1s).count()));
}

void CsvWriter::end_row() {
    assert(!row_.empty());
    // Replace the comma after the last cell.
    row_.back() = '\n';
    sink_(row_);
    row_.clear();
}

}  // namespace ctq::report
