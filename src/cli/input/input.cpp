#include "cli/input/input.hpp"

#include <cstring>

#include "cli/input/foreign_formats.hpp"
#include "ctq/error.hpp"
#include "entry/escape.hpp"
#include "entry/reader.hpp"
#include "entry/syntax.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

constexpr uint64_t max_reported_errors = 10;
/// These two limits stop the reading of infinite input, such as /dev/urandom and /dev/zero.
constexpr uint64_t max_errors = 200'000;
constexpr uint64_t max_consecutive_empty_names = 65'536;
/// A manifest may begin with comments or a signature's header.
constexpr size_t manifest_sample_line_count = 20;

}  // namespace

bool InputErrors::needs_detail() const {
    return warn_ || error_count_ < max_reported_errors;
}

std::string InputErrors::format_object_error(std::string_view object, const std::string& error) const {
    return needs_detail() ? fmt::format("bad object {}: {}", quote(object), error) : error;
}

void InputErrors::add_error(const std::string& error) {
    if (warn_) {
        ++error_count_;
        return warn_(error);
    }
    if (needs_detail()) reported_errors_.append(reported_errors_.empty() ? "" : "\n").append(error);
    if (++error_count_ == max_errors) throw_errors(false);
}

void InputErrors::add_fatal_error(const std::string& error) {
    if (warn_) throw_error(ErrorKind::invalid_data, "{}; the rest of the input was not enqueued", error);
    add_error(error);
    throw_errors(false);
}

void InputErrors::throw_if_any() const {
    if (error_count_ > 0) throw_errors(true);
}

void InputErrors::throw_errors(bool is_complete) const {
    if (error_count_ <= max_reported_errors)
        throw_error(ErrorKind::invalid_data, "{}{}{}", reported_errors_, error_count_ == 1 ? "; " : "\n", consequence_);
    throw_error(ErrorKind::invalid_data, "{}\nand {}{} more; {}", reported_errors_, is_complete ? "" : "at least ",
                error_count_ - max_reported_errors, consequence_);
}

void Input::reject_line(uint64_t line_number, std::string_view error) const {
    errors.add_error(fmt::format("{}:{}: {}", name, preceding_line_count + line_number, error));
}

void Input::abort_at_line(uint64_t line_number, std::string_view error) const {
    errors.add_fatal_error(fmt::format("{}:{}: {}", name, preceding_line_count + line_number, error));
}

std::expected<void, std::string> validate_not_footer(std::string_view line) {
    if (!line.starts_with('(')) return {};
    std::string_view remaining = line.substr(1);
    const bool is_footer =
        parse_number<uint64_t>(consume_token(remaining, ' ')) && (remaining == "row)" || remaining == "rows)");
    if (!is_footer) return {};
    return std::unexpected(
        fmt::format("{} is a table's footer, so the first line is its header; with psql, use -At", quote(line)));
}

void read_entries(const Input& input, const std::function<void(const Entry&)>& add_entry) {
    EntryReader reader(input.source);
    for (Block block; reader.read_block(block);) {
        if (input.is_start(block.chunk)) reject_compressed_file(input, block.chunk.text);
        for (const InvalidLine& invalid_line : block.invalid_lines) {
            const std::string error =
                input.errors.needs_detail() ? "bad line: " + describe_parse_error(invalid_line.text) : "";
            if (block.chunk.is_overlong) input.abort_at_line(invalid_line.line_index + 1, error);
            input.reject_line(invalid_line.line_index + 1, error);
        }
        for (const ScannedEntry& scanned : block.entries) add_entry(scanned.entry);
    }
}

void read_object_lines(const Input& input, const AddObject& add_object) {
    ChunkReader reader(input.source);
    uint64_t line_number = 0;
    for (Chunk chunk; reader.read_chunk(chunk);) {
        if (input.is_start(chunk)) {
            reject_compressed_file(input, chunk.text);
            reject_checksum_list(input, chunk.text, manifest_sample_line_count);
            reject_header_line(input, chunk.text);
        }
        const char* end = chunk.text.data() + chunk.text.size();
        for (const char* cursor = chunk.text.data(); cursor < end; skip_line_end(cursor, end)) {
            const char* line_start = cursor;
            while (*cursor != '\n' && *cursor != '\r') ++cursor;
            ++line_number;
            const std::string_view object = strip_bom({line_start, static_cast<size_t>(cursor - line_start)});
            if (object.empty() && !chunk.is_overlong) continue;
            const auto result = validate_not_footer(object).and_then(
                [&] { return add_object(chunk.is_overlong ? chunk.text : object); });
            if (chunk.is_overlong) input.abort_at_line(line_number, result.error_or(""));
            if (!result) input.reject_line(line_number, result.error());
        }
    }
}

void read_null_separated(const Input& input, const AddObject& add_object) {
    ChunkReader reader(input.source, {"\0", 1});
    uint64_t name_number = 0;
    uint64_t last_nonempty_number = 0;
    for (Chunk chunk; reader.read_chunk(chunk);) {
        if (input.is_start(chunk)) reject_compressed_file(input, chunk.text);
        // Input with line feeds and no NUL byte is a list of lines, not one name. `add_object` describes the error.
        const bool is_line_separated = input.is_start(chunk) && !chunk.text.contains('\0') && chunk.text.contains('\n');
        if (is_line_separated || chunk.is_overlong)
            input.abort_at_line(name_number + 1, add_object(chunk.text).error_or(""));
        for (std::string_view remaining = chunk.text; !remaining.empty();) {
            const std::string_view name = consume_token(remaining, '\0');
            ++name_number;
            if (name_number - last_nonempty_number > max_consecutive_empty_names)
                input.abort_at_line(name_number, "there are only zero bytes, and no names between them");
            if (name.empty()) continue;
            last_nonempty_number = name_number;
            const auto result = needs_escaping(name) ? add_object(escape_object(name)) : add_object(name);
            if (!result) input.reject_line(name_number, result.error());
        }
    }
}

}  // namespace ctq::cli
