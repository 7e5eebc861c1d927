#include "cli/input/csv_parser.hpp"

#include <algorithm>
#include <utility>

namespace ctq::cli {
namespace {

constexpr unsigned char lenient_options = CSV_STRICT_FINI | CSV_REPALL_NL;
constexpr unsigned char strict_options = lenient_options | CSV_STRICT;

}  // namespace

CsvParser::CsvParser(char separator, std::function<void(CsvCell)> on_cell, std::function<void(int)> on_row_end)
    : on_cell_(std::move(on_cell)), on_row_end_(std::move(on_row_end)) {
    csv_init(&parser_, strict_options);
    csv_set_delim(&parser_, static_cast<unsigned char>(separator));
    csv_set_blk_size(&parser_, size_t{64} * 1024);
    // By default libcsv trims tabs, even if the tab is the separator.
    if (separator == '\t') csv_set_space_func(&parser_, [](unsigned char c) { return c == ' ' ? 1 : 0; });
}

bool CsvParser::parse_text(std::string_view text) {
    // libcsv's callback does not say whether a cell is quoted, and its state can be read only between calls.
    while (!text.empty()) {
        const size_t length = std::min(text.find('"'), text.size() - 1) + 1;
        if (!parse_through_quote(text.substr(0, length))) return false;
        is_cell_quoted_ = parser_.quoted != 0;
        text.remove_prefix(length);
    }
    return true;
}

/// Only the last byte of `text` may be a quote.
bool CsvParser::parse_through_quote(std::string_view text) {
    text.remove_prefix(parse_bytes(text));
    if (text != "\"" || parser_.quoted != 0) return text.empty();
    // The lenient mode is for this byte alone: in a quoted cell, it would merge the rows after a misplaced quote.
    csv_set_opts(&parser_, lenient_options);
    const bool is_parsed = parse_bytes(text) == text.size();
    csv_set_opts(&parser_, strict_options);
    return is_parsed;
}

/// Returns the number of bytes of `text` before the first error.
size_t CsvParser::parse_bytes(std::string_view text) {
    const size_t parsed_bytes = csv_parse(&parser_, text.data(), text.size(), handle_cell, handle_row_end, this);
    if (error_) std::rethrow_exception(error_);
    return parsed_bytes;
}

bool CsvParser::finish_parsing() {
    const bool is_parsed = csv_fini(&parser_, handle_cell, handle_row_end, this) == 0;
    if (error_) std::rethrow_exception(error_);
    return is_parsed;
}

/// An exception must not unwind through libcsv's C code, so the first one is stored in `error_` and rethrown later.
template <class Callback>
void CsvParser::invoke_catching(Callback callback) noexcept {
    try {
        if (!error_) callback();
    } catch (...) {
        error_ = std::current_exception();
    }
}

void CsvParser::handle_cell(void* text, size_t size, void* context) noexcept {
    auto& parser = *static_cast<CsvParser*>(context);
    parser.invoke_catching([&] {
        parser.on_cell_({{static_cast<const char*>(text), size}, std::exchange(parser.is_cell_quoted_, false)});
    });
}

void CsvParser::handle_row_end(int terminator, void* context) noexcept {
    auto& parser = *static_cast<CsvParser*>(context);
    parser.invoke_catching([&] { parser.on_row_end_(terminator); });
}

}  // namespace ctq::cli
