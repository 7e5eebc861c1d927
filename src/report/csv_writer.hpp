#pragma once

#include <string>
#include <string_view>

#include "ctq/bytes.hpp"
#include "ctq/time.hpp"

namespace ctq::report {

/// Writes CSV rows. Text cells are always quoted, and get a leading apostrophe if a spreadsheet would evaluate them as
/// a formula.
class CsvWriter {
public:
    explicit CsvWriter(Sink sink) : sink_(std::move(sink)) {}

    /// Writes the comma-separated `names` without escaping.
    void write_header(std::string_view names) const;
    CsvWriter& operator<<(std::string_view text);
    CsvWriter& operator<<(uint64_t number);
    /// Writes `time` as ISO 8601, or an empty cell if it is `epoch`.
    CsvWriter& operator<<(Time time);
    /// Writes `duration` in seconds, with six decimals.
    CsvWriter& operator<<(std::chrono::microseconds duration);
    void end_row();

private:
    CsvWriter& append_cell(std::string_view text);

    Sink sink_;
    std::string row_;
};

}  // namespace ctq::report
