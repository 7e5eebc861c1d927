#include "cli/input/foreign_formats.hpp"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <vector>

#include "ctq/error.hpp"
#include "entry/syntax.hpp"
#include "manifest/line_parser.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

struct CompressionFormat {
    std::string_view magic_bytes;
    std::string_view name;
    std::string_view decompress_command;
};

constexpr std::array<CompressionFormat, 6> compression_formats{{
    {"\x1f\x8b", "gzip", "zcat"},
    {"\x1f\x9d", "compress", "zcat"},
    {"\x28\xb5\x2f\xfd", "zstd", "zstdcat"},
    {"\xfd\x37zXZ", "xz", "xzcat"},
    {"\x04\x22\x4d\x18", "LZ4", "lz4cat"},
    {"7z\xbc\xaf\x27\x1c", "7-Zip", "7z e -so"},
}};

/// The number of lines after a possible header that are compared with it.
constexpr size_t header_sample_line_count = 20;

constexpr std::string_view identifier_characters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

/// Returns at most `max_count` lines of `text`, empty ones included, without byte-order marks and surrounding blanks.
std::vector<std::string_view> split_leading_lines(std::string_view text, size_t max_count) {
    std::vector<std::string_view> lines;
    while (!text.empty() && lines.size() < max_count) {
        const size_t length = std::min(text.find_first_of("\r\n"), text.size());
        lines.push_back(strip_bom(text.substr(0, length)));
        text.remove_prefix(std::min(text.size(), length + (text.substr(length).starts_with("\r\n") ? 2 : 1)));
    }
    return lines;
}

bool has_only_characters(std::string_view text, std::string_view characters) {
    return !text.empty() && text.find_first_not_of(characters) == std::string_view::npos;
}

bool is_manifest_line(std::string_view line) {
    return manifest::LineParser().parse_line(line).value_or(std::nullopt).has_value();
}

bool is_identifier(std::string_view text) {
    return has_only_characters(text, identifier_characters) && (text.front() < '0' || text.front() > '9');
}

/// True if `text` is a usual name for a column of objects, such as `handle`, `item_id` or `FILE_PATH`.
bool is_object_column_name(std::string_view text) {
    constexpr std::array<std::string_view, 13> last_words{"id",       "uuid", "handle", "identifier", "object",
                                                          "path",     "file", "name",   "key",        "filename",
                                                          "filepath", "url",  "uri"};
    // psql gives this name to an expression.
    if (text == "?column?") return true;
    const std::string last_word = boost::to_lower_copy(std::string(text.substr(text.rfind('_') + 1)));
    return is_identifier(text) && std::ranges::contains(last_words, last_word);
}

/// Returns the first cell of `line` that names a column of objects, if `line` has several cells, all identifiers.
std::optional<std::string> find_object_column_name(std::string_view line) {
    const size_t separator_offset = line.find_first_of(",;\t");
    if (separator_offset == std::string_view::npos) return std::nullopt;
    StringList names = split(line, line[separator_offset]);
    for (std::string& name : names) std::erase(name, '"');
    const auto column_name = std::ranges::find_if(names, is_object_column_name);
    if (column_name == names.end() || !std::ranges::all_of(names, is_identifier)) return std::nullopt;
    return *column_name;
}

/// True for a UUID, and for a handle such as `10673/4` or `20.500.12345/4`.
bool is_uuid_or_handle(std::string_view text) {
    if (text.size() == 36 && text[8] == '-' && has_only_characters(text, "0123456789abcdefABCDEF-")) return true;
    return has_only_characters(consume_token(text, '/'), "0123456789.") && has_only_characters(text, "0123456789.");
}

/// True if `first_line` is the name of a column that has the non-empty `values`.
bool is_single_column_header(std::string_view first_line, const std::vector<std::string_view>& values) {
    if (values.size() > 2 && is_identifier(first_line) && std::ranges::all_of(values, is_uuid_or_handle)) return true;
    // A word among other words is an object, and so is the directory that find prints before its contents.
    const std::string directory_prefix = fmt::format("{}/", first_line);
    const auto resembles_first_line = [&](std::string_view value) {
        return is_identifier(value) || value.starts_with(directory_prefix);
    };
    return !values.empty() && is_object_column_name(first_line) && std::ranges::none_of(values, resembles_first_line);
}

}  // namespace

void reject_compressed_file(const Input& input, std::string_view leading_text) {
    const auto reject = [&](std::string_view format_name, std::string_view decompress_command) {
        input.abort_at_line(1, fmt::format("the file is compressed with {}; decompress it, as with {} FILE | ctq ...",
                                           format_name, decompress_command));
    };
    for (const CompressionFormat& format : compression_formats) {
        if (leading_text.starts_with(format.magic_bytes)) reject(format.name, format.decompress_command);
    }
    // The fourth byte of a bzip2 stream is its block size.
    if (leading_text.size() > 4 && leading_text.starts_with("BZh") && leading_text.substr(4).starts_with("1AY&SY"))
        reject("bzip2", "bzcat");
    if (leading_text.starts_with("PK\x03\x04"))
        input.abort_at_line(1, "the file is a compressed ZIP archive; extract it, or save a spreadsheet as CSV");
}

void reject_checksum_list(const Input& input, std::string_view leading_text, size_t line_count) {
    uint64_t line_number = 0;
    for (const std::string_view line : split_leading_lines(leading_text, line_count)) {
        ++line_number;
        if (line.starts_with("%%%% HASHDEEP"))
            input.abort_at_line(line_number, "this is a hashdeep list; read it with --manifest instead of --objects");
        if (is_manifest_line(line))
            input.abort_at_line(line_number,
                                "the line has a digest and a path, so this is a checksum manifest; read it with "
                                "--manifest instead of --objects, or use -0 if these are the objects' names");
    }
}

void reject_header_line(const Input& input, std::string_view leading_text) {
    std::vector<std::string_view> lines = split_leading_lines(leading_text, 1 + header_sample_line_count);
    const auto first_nonempty = std::ranges::find_if(lines, [](std::string_view line) { return !line.empty(); });
    if (first_nonempty == lines.end()) return;
    const std::string_view first_line = *first_nonempty;
    const auto line_number = static_cast<uint64_t>(first_nonempty - lines.begin()) + 1;
    lines.erase(lines.begin(), first_nonempty + 1);
    std::erase(lines, std::string_view());

    const auto column_name =
        is_single_column_header(first_line, lines) ? std::string(first_line) : find_object_column_name(first_line);
    if (!column_name) return;
    input.abort_at_line(line_number,
                        fmt::format("{} looks like a header; give --column {}, or with psql use -At; use -0 if it is "
                                    "an object",
                                    quote(first_line), quote_for_shell(*column_name)));
}

}  // namespace ctq::cli
