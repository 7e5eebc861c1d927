#pragma once

#include <csv.h>

#include <exception>
#include <functional>
#include <string_view>

namespace ctq::cli {

struct CsvCell {
    /// The exact text if the cell is quoted, or else without the blanks around it.
    std::string_view text;
    bool is_quoted = false;
};

/// An RAII wrapper of a libcsv parser. It is strict, except that a quote inside an unquoted cell is a literal.
class CsvParser {
public:
    /// `on_cell` receives each cell. `on_row_end` receives the terminator of each row, also of an empty one.
    CsvParser(char separator, std::function<void(CsvCell)> on_cell, std::function<void(int)> on_row_end);
    CsvParser(const CsvParser&) = delete;
    CsvParser& operator=(const CsvParser&) = delete;
    ~CsvParser() { csv_free(&parser_); }

    /// Both return false if a quote is misplaced or unclosed, and rethrow an exception from a callback.
    bool parse_text(std::string_view text);
    bool finish_parsing();
    /// Returns the size of the cell buffer, which grows to fit the largest cell.
    size_t get_buffer_size() { return csv_get_buffer_size(&parser_); }

private:
    bool parse_through_quote(std::string_view text);
    size_t parse_bytes(std::string_view text);
    static void handle_cell(void* text, size_t size, void* context) noexcept;
    static void handle_row_end(int terminator, void* context) noexcept;
    template <class Callback>
    void invoke_catching(Callback callback) noexcept;

    csv_parser parser_{};
    std::function<void(CsvCell)> on_cell_;
    std::function<void(int)> on_row_end_;
    bool is_cell_quoted_ = false;
    std::exception_ptr error_;
};

}  // namespace ctq::cli
