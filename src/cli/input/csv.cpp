#include <algorithm>

#include "cli/input/csv_header.hpp"
#include "cli/input/csv_parser.hpp"
#include "cli/input/foreign_formats.hpp"
#include "ctq/error.hpp"
#include "entry/escape.hpp"
#include "entry/syntax.hpp"
#include "util/lines.hpp"

namespace ctq::cli {
namespace {

/// Without a limit, an unclosed quote would buffer the remainder of the file as one cell.
constexpr size_t max_cell_bytes = size_t{16} << 20;
constexpr size_t max_columns = 100'000;

/// True if `cell` repeats the header's `name`. In concatenated files, a byte-order mark may precede the cell's quote.
bool repeats_column_name(std::string_view cell, std::string_view name) {
    cell = strip_bom(cell);
    const bool has_literal_quotes = cell.size() > 1 && cell.starts_with('"') && cell.ends_with('"');
    return equal_ignoring_case(cell, name) ||
           (has_literal_quotes && equal_ignoring_case(cell.substr(1, cell.size() - 2), name));
}

/// Extracts one column of a CSV file. Its input starts at the header row.
class ColumnReader {
public:
    ColumnReader(const Input& input, CsvHeader header, const AddObject& add_object)
        : input_(input),
          header_(std::move(header)),
          add_object_(add_object),
          line_number_(header_.line_number),
          parser_(
              header_.separator, [this](CsvCell cell) { on_cell(cell); },
              [this](int terminator) { on_row_end(terminator); }) {}

    void parse_text(std::string_view text) {
        check_quoting(parser_.parse_text(text));
        if (parser_.get_buffer_size() > max_cell_bytes)
            input_.abort_at_line(line_number_, "a cell is larger than 16 MiB; is a quote left open?");
    }

    void finish_parsing() { check_quoting(parser_.finish_parsing()); }

private:
    void check_quoting(bool is_parsed) const {
        if (!is_parsed) input_.abort_at_line(line_number_, "a quote is misplaced or never closed");
    }

    void on_cell(CsvCell cell) {
        const size_t cell_index = row_.cell_count++;
        if (cell_index == max_columns) input_.abort_at_line(line_number_, "a row has more than 100,000 cells");
        const std::string_view name =
            cell_index < header_.column_names.size() ? std::string_view(header_.column_names[cell_index]) : "";
        const bool is_blank_cell = trim(cell.text).empty();
        if (cell_index == header_.column_index && !is_blank_cell) object_ = cell.text;
        if (!is_blank_cell) row_.used_cell_count = row_.cell_count;
        row_.embedded_line_count += static_cast<uint64_t>(std::ranges::count(cell.text, '\n'));
        row_.repeats_header = row_.repeats_header && repeats_column_name(cell.text, name);
        if (cell_index <= header_.column_index && !cell.is_quoted && !is_blank_cell) row_.may_be_shifted = true;
        // DROID appends four cells for each further format of a file. A count in its column shows that no earlier cell
        // is split.
        if (cell_index > header_.column_index && name == "FORMAT_COUNT" && parse_number<unsigned>(cell.text) > 1U)
            row_.may_be_shifted = false;
    }

    void on_row_end(int terminator) {
        if (const auto result = process_row(); !result) input_.reject_line(line_number_, result.error());
        if (terminator != '\n' || last_terminator_ != '\r' || row_.cell_count > 0)
            line_number_ += row_.embedded_line_count + 1;
        last_terminator_ = terminator;
        row_ = {};
        object_.clear();
    }

    /// Passes the current row's object to `add_object_`. Skips an empty row, the header and its repetitions.
    std::expected<void, std::string> process_row() const {
        if (row_.used_cell_count == 0 || line_number_ == header_.line_number) return {};
        const std::string& name = header_.column_names[header_.column_index];
        if (row_.used_cell_count > header_.column_names.size() && row_.may_be_shifted)
            return std::unexpected(fmt::format(
                "the row has {} cells, but the header has {}; a cell that contains the separator must be quoted",
                row_.used_cell_count, header_.column_names.size()));
        if (auto result = validate_not_footer(object_); !result) return result;
        if (object_.empty()) return std::unexpected(fmt::format("the row has nothing in column {}", quote(name)));
        if (row_.repeats_header && row_.used_cell_count > 1) return {};
        if (row_.repeats_header && header_.column_names.size() == 1)
            return std::unexpected(
                fmt::format("{} may be a repeated header or an object; remove the row, or remove "
                            "the header and omit --column",
                            quote(object_)));
        // Only a quoted cell has blanks at its ends. They are part of the name, which a field cannot hold unescaped.
        return trim(object_).size() == object_.size() ? add_object_(object_) : add_object_(escape_object(object_));
    }

    /// What is known about the cells of the current row so far.
    struct RowState {
        size_t cell_count = 0;
        /// The number of cells up to the last non-blank one.
        size_t used_cell_count = 0;
        uint64_t embedded_line_count = 0;
        bool repeats_header = true;
        /// True if an unquoted separator may have split the object's cell, or shifted another cell into its column.
        bool may_be_shifted = false;
    };

    const Input& input_;
    CsvHeader header_;
    const AddObject& add_object_;
    uint64_t line_number_;
    int last_terminator_ = 0;
    RowState row_;
    std::string object_;
    CsvParser parser_;
};

}  // namespace

void read_csv_column(const Input& input, std::string_view column, std::optional<char> separator,
                     const AddObject& add_object) {
    ChunkReader chunk_reader(input.source);
    Chunk chunk;
    if (!chunk_reader.read_chunk(chunk)) return;
    reject_compressed_file(input, chunk.text);
    reject_checksum_list(input, chunk.text, 1);
    const auto header = find_header(input, chunk.text, column, separator);
    if (!header) return;
    ColumnReader reader(input, *header, add_object);
    reader.parse_text(chunk.text.substr(header->offset));
    while (chunk_reader.read_chunk(chunk)) reader.parse_text(chunk.text);
    reader.finish_parsing();
}

}  // namespace ctq::cli
