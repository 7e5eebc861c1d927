#include "cli/input/csv_header.hpp"

#include <algorithm>
#include <boost/algorithm/string/join.hpp>

#include "cli/input/csv_parser.hpp"
#include "ctq/error.hpp"
#include "entry/syntax.hpp"

namespace ctq::cli {
namespace {

constexpr uint64_t max_title_lines = 100;
/// A row that uses more columns than this is part of a table, and not a title.
constexpr size_t max_title_columns = 3;
constexpr size_t max_reported_columns = 30;

std::string_view get_first_line(std::string_view text) {
    return text.substr(0, text.find_first_of("\r\n"));
}

size_t get_next_line_offset(std::string_view text) {
    const size_t length = get_first_line(text).size();
    return std::min(text.size(), length + (text.substr(length).starts_with("\r\n") ? 2 : 1));
}

/// Returns the cells of the first row of `text`, or an empty list if it is not valid CSV with `separator`.
StringList parse_first_row(std::string_view text, char separator) {
    StringList cells;
    bool is_row_complete = false;
    CsvParser parser(
        separator, [&](CsvCell cell) { cells.emplace_back(trim(cell.text)); }, [&](int) { is_row_complete = true; });
    for (; !is_row_complete && !text.empty(); text.remove_prefix(get_next_line_offset(text))) {
        if (!parser.parse_text(text.substr(0, get_next_line_offset(text)))) return {};
    }
    return is_row_complete || parser.finish_parsing() ? cells : StringList();
}

/// Returns the indexes of `column` in `names`. Case is ignored only if there is no exact match.
std::vector<size_t> find_column_indexes(std::string_view column, const StringList& names) {
    const bool has_exact_match = std::ranges::contains(names, column);
    std::vector<size_t> column_indexes;
    for (size_t i = 0; i < names.size() && !column.empty(); ++i) {
        if (has_exact_match ? names[i] == column : equal_ignoring_case(names[i], column)) column_indexes.push_back(i);
    }
    return column_indexes;
}

/// Returns the separator that `line` declares in Excel's form `sep=;`.
std::optional<char> parse_separator_directive(std::string_view line) {
    if (line.starts_with('"') && line.size() > 6) line = line.substr(1, 5);
    return line.size() > 4 && equal_ignoring_case(line.substr(0, 4), "sep=") ? std::optional(line[4]) : std::nullopt;
}

std::string format_separator(char separator) {
    return separator == '\t' ? "a tab" : quote({&separator, 1});
}

/// Selects one of `candidates`, the parses of one row with different separators, and throws if the choice is ambiguous.
/// A row with a single column is the same with every separator.
CsvHeader select_header(const Input& input, const std::vector<CsvHeader>& candidates, std::string_view column) {
    const CsvHeader& first_candidate = candidates.front();
    if (candidates.size() > 1 && first_candidate.column_names.size() > 1) {
        input.abort_at_line(
            first_candidate.line_number,
            fmt::format("the row has a column {} both if the separator is {} and if it is {}; give --separator",
                        quote(column), format_separator(first_candidate.separator),
                        format_separator(candidates[1].separator)));
    }
    if (const size_t match_count = find_column_indexes(column, first_candidate.column_names).size(); match_count > 1)
        input.abort_at_line(first_candidate.line_number,
                            fmt::format("{} columns are named {}; expected one", match_count, quote(column)));
    // A user who means the Nth column of a file without a header could match a cell of its first row.
    if (const auto number = parse_number<size_t>(column); number > 0U && number <= first_candidate.column_names.size())
        input.abort_at_line(first_candidate.line_number,
                            fmt::format("--column takes a name, but {} may be a column's number, and this row may be "
                                        "data; give the file a header with another name for the column",
                                        quote(column)));
    return first_candidate;
}

bool is_empty_row(std::string_view text, const std::string& separators) {
    return get_first_line(text).find_first_not_of(separators + " ") == std::string_view::npos;
}

/// Returns the number of `cells` up to the last non-empty one.
size_t count_used_columns(const StringList& cells) {
    size_t column_count = cells.size();
    while (column_count > 0 && cells[column_count - 1].empty()) --column_count;
    return column_count;
}

/// True if `earlier_cells` is too wide for a title above the header `later_cells`.
bool is_row_of_same_table(const StringList& earlier_cells, const StringList& later_cells) {
    const size_t earlier_column_count = count_used_columns(earlier_cells);
    const size_t later_column_count = count_used_columns(later_cells);
    // A title may be in any one cell, but a header with an unnamed first column is as wide as its rows.
    if (std::ranges::count_if(earlier_cells, [](const std::string& cell) { return !cell.empty(); }) == 1)
        return earlier_column_count > 1 && earlier_column_count == later_column_count;
    // A spreadsheet's merged cells, which group the columns of the header below them, leave gaps in their row.
    const auto has_gap = [](const StringList& cells) {
        const auto first_used = std::ranges::find_if(cells, [](const std::string& cell) { return !cell.empty(); });
        return std::find(first_used, cells.end(), "") <
               cells.begin() + static_cast<ptrdiff_t>(count_used_columns(cells));
    };
    if (has_gap(earlier_cells) && !has_gap(later_cells) && earlier_column_count <= later_column_count) return false;
    return earlier_column_count >= std::min(later_column_count, max_title_columns + 1);
}

/// Returns the first of `skipped_rows` that may be the real header, so that `header` is data. `skipped_rows` are the
/// non-empty rows before `header` in `text`, each parsed with every possible separator.
const CsvHeader* find_earlier_header(const std::vector<CsvHeader>& skipped_rows, const CsvHeader& header,
                                     std::string_view text) {
    for (const CsvHeader& row : skipped_rows) {
        // A data cell can also match because the row is split at the wrong separator.
        const StringList cells = parse_first_row(text.substr(header.offset), row.separator);
        if ((row.separator == header.separator || cells.size() > 1) && is_row_of_same_table(row.column_names, cells))
            return &row;
    }
    // With a single column, only an empty row distinguishes a title from the table.
    const bool is_adjacent = !skipped_rows.empty() && skipped_rows.back().line_number + 1 == header.line_number;
    return is_adjacent && count_used_columns(header.column_names) == 1 ? &skipped_rows.front() : nullptr;
}

/// Ranks rows for the missing-column error: the best is the first row with several cells, parsed with the separator
/// that yields the most.
bool is_better_header_guess(const CsvHeader& header, const std::optional<CsvHeader>& other) {
    if (!other) return true;
    return header.column_names.size() > other->column_names.size() &&
           (other->line_number == header.line_number || other->column_names.size() == 1);
}

std::string format_column_names(const CsvHeader& header) {
    StringList quoted_names;
    for (const std::string& name : header.column_names) {
        if (quoted_names.size() < max_reported_columns && !name.empty()) quoted_names.push_back(quote(name));
    }
    return fmt::format("its columns are {}{}", boost::join(quoted_names, ", "),
                       header.column_names.size() > max_reported_columns ? ", ..." : "");
}

[[noreturn]] void report_match_in_data(const Input& input, std::string_view column, const CsvHeader& earlier_header,
                                       uint64_t match_line_number) {
    input.abort_at_line(
        earlier_header.line_number,
        fmt::format("there is no column {0} in this header; {1}; line {2} has that text, but looks like data; if it is "
                    "the header, remove the lines before it, as with tail -n +{2}",
                    quote(column), format_column_names(earlier_header), match_line_number));
}

[[noreturn]] void report_missing_column(const Input& input, std::string_view column, const CsvHeader& best_guess) {
    const std::string columns = format_column_names(best_guess);
    if (column.empty())
        input.abort_at_line(best_guess.line_number,
                            "this is a CSV file, so give the column of the objects with --column; " + columns);
    input.abort_at_line(
        best_guess.line_number,
        fmt::format("there is no column {} in the first {} lines; {}{}", quote(column), max_title_lines, columns,
                    best_guess.column_names.size() == 1 ? "; if they have another separator, give --separator" : ""));
}

}  // namespace

std::optional<CsvHeader> find_header(const Input& input, std::string_view leading_text, std::string_view column,
                                     std::optional<char> separator) {
    size_t offset = leading_text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0;
    const std::string_view first_line = get_first_line(leading_text.substr(offset));
    if (first_line.contains('\0') || first_line.size() > 2 * max_line_bytes)
        input.abort_at_line(1, validate_field(first_line).error_or(""));
    const auto declared_separator = parse_separator_directive(first_line);
    const std::string separators =
        separator || declared_separator ? std::string(1, separator ? *separator : *declared_separator) : ",;\t";
    if (declared_separator) offset += get_next_line_offset(leading_text.substr(offset));

    std::optional<CsvHeader> best_guess;
    std::vector<CsvHeader> skipped_rows;
    for (uint64_t line_number = declared_separator ? 2 : 1;
         line_number <= max_title_lines && offset < leading_text.size(); ++line_number) {
        const std::string_view remaining = leading_text.substr(offset);
        std::vector<CsvHeader> parsed_rows;
        std::vector<CsvHeader> candidates;
        for (const char candidate_separator : separators) {
            CsvHeader header{candidate_separator, parse_first_row(remaining, candidate_separator), 0, offset,
                             line_number};
            if (!is_empty_row(remaining, separators) && header.column_names.empty())
                header.column_names.emplace_back(get_first_line(remaining));
            if (!is_empty_row(remaining, separators) && is_better_header_guess(header, best_guess)) best_guess = header;
            if (count_used_columns(header.column_names) > 0 && !is_empty_row(remaining, separators))
                parsed_rows.push_back(header);
            const auto column_indexes = find_column_indexes(column, header.column_names);
            if (column_indexes.empty()) continue;
            header.column_index = column_indexes.front();
            candidates.push_back(std::move(header));
        }
        if (!candidates.empty()) {
            if (const CsvHeader* earlier_header = find_earlier_header(skipped_rows, candidates.front(), leading_text))
                report_match_in_data(input, column, *earlier_header, line_number);
            return select_header(input, candidates, column);
        }
        skipped_rows.append_range(parsed_rows);
        offset += get_next_line_offset(remaining);
    }
    if (best_guess) report_missing_column(input, column, *best_guess);
    if (offset < leading_text.size())
        input.abort_at_line(1, fmt::format("the first {} lines are empty", max_title_lines));
    return std::nullopt;
}

}  // namespace ctq::cli
