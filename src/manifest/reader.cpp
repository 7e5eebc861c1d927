#include "manifest/reader.hpp"

#include <boost/algorithm/string/predicate.hpp>
#include <boost/filesystem/operations.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <memory>

#include "entry/syntax.hpp"
#include "os/regular_file.hpp"
#include "util/lines.hpp"
#include "util/text.hpp"

namespace ctq::manifest {
namespace {

namespace fs = boost::filesystem;

enum class Encoding { utf8, latin1, utf16_big_endian, utf16_little_endian };

struct BagDeclaration {
    bool encodes_percent = true;
    Encoding encoding = Encoding::utf8;
};

std::optional<BagDeclaration> read_bag_declaration(const fs::path& directory) {
    const std::string path = (directory / bag_declaration_name).string();
    if (!os::get_path_status(path)) return std::nullopt;
    const std::string text = os::open_regular_file(path).read_text(0, 1024);
    BagDeclaration declaration;
    for (std::string_view unread = text; !unread.empty();) {
        const std::string_view line = unread.substr(0, unread.find_first_of("\r\n"));
        unread.remove_prefix(std::min(unread.size(), line.size() + 1));
        const std::string_view value = trim(line.substr(line.find(':') + 1));
        if (line.contains("BagIt-Version")) declaration.encodes_percent = !value.starts_with('0');
        if (!line.starts_with("Tag-File-Character-Encoding") || boost::iequals(value, "UTF-8") ||
            boost::iequals(value, "US-ASCII"))
            continue;
        if (boost::iequals(value, "ISO-8859-1")) {
            declaration.encoding = Encoding::latin1;
        } else if (boost::istarts_with(value, "UTF-16")) {
            declaration.encoding =
                boost::iends_with(value, "LE") ? Encoding::utf16_little_endian : Encoding::utf16_big_endian;
        } else {
            throw_error(ErrorKind::invalid_data,
                        "cannot read the bag of {}: its encoding is {}; expected UTF-8, UTF-16 or ISO-8859-1", path,
                        quote(value));
        }
    }
    return declaration;
}

std::string convert_to_utf8(std::string_view bytes, Encoding encoding) {
    const size_t unit_bytes = encoding == Encoding::latin1 ? 1 : 2;
    std::u16string units;
    for (; bytes.size() >= unit_bytes; bytes.remove_prefix(unit_bytes)) {
        const auto first = static_cast<unsigned char>(bytes[0]);
        const auto second = static_cast<unsigned char>(bytes[unit_bytes - 1]);
        const int unit = encoding == Encoding::utf16_big_endian ? first << 8 | second : second << 8 | first;
        units += static_cast<char16_t>(unit_bytes == 1 ? first : unit);
    }
    return boost::locale::conv::utf_to_utf<char>(units);
}

/// Returns `source` as UTF-8. A UTF-16 byte order mark takes precedence over `encoding`.
Source decode_source(const Source& source, Encoding encoding) {
    const auto buffered_text = std::make_shared<std::string>();
    for (char byte = 0; buffered_text->size() < 2 && source({&byte, 1}) > 0;) *buffered_text += byte;
    if (*buffered_text == "\xff\xfe") encoding = Encoding::utf16_little_endian;
    if (*buffered_text == "\xfe\xff") encoding = Encoding::utf16_big_endian;
    if (encoding != Encoding::utf8) {
        copy_all(source, [&](std::string_view bytes) { *buffered_text += bytes; });
        *buffered_text = convert_to_utf8(*buffered_text, encoding);
    }
    return [buffered_text, read_buffered = make_string_source(*buffered_text), &source](std::span<char> buffer) {
        const size_t byte_count = read_buffered(buffer);
        return byte_count > 0 ? byte_count : source(buffer);
    };
}

bool is_normalized(std::string_view path) {
    return path.starts_with('/') && !path.contains("/.") && !path.contains("//");
}

}  // namespace

std::string normalize_path(const std::string& path) {
    if (is_normalized(path)) return path;
    fs::path normalized_path;
    for (const fs::path& component : fs::absolute(path)) {
        if (component == "..") {
            boost::system::error_code ignored_error;
            const bool is_link =
                fs::is_symlink(normalized_path, ignored_error) && fs::exists(normalized_path, ignored_error);
            const fs::path target = is_link ? fs::canonical(normalized_path) : normalized_path;
            normalized_path = target.has_relative_path() ? target.parent_path() : target;
        } else if (component != "." && !component.empty()) {
            normalized_path /= component;
        }
    }
    return normalized_path.string();
}

std::optional<BagRules> parse_bag_manifest_name(std::string_view file_name) {
    const std::string_view kind = consume_token(file_name, '-');
    if ((kind != "manifest" && kind != "tagmanifest") || !file_name.ends_with(".txt")) return std::nullopt;
    const auto algorithm = parse_algorithm(file_name.substr(0, file_name.size() - 4));
    return algorithm ? std::optional(BagRules{*algorithm, kind == "manifest"}) : std::nullopt;
}

void read_manifest(const std::string& path, const Source& source, const ManifestVisitor& visitor) {
    const fs::path manifest_path = normalize_path(path);
    const std::string file_name = manifest_path.filename().string();
    const bool has_bag_name = file_name.starts_with("manifest-") || file_name.starts_with("tagmanifest-");
    const auto declaration =
        has_bag_name && file_name.ends_with(".txt") ? read_bag_declaration(manifest_path.parent_path()) : std::nullopt;
    auto bag_rules = declaration ? parse_bag_manifest_name(file_name) : std::nullopt;
    if (declaration && !bag_rules)
        throw_error(ErrorKind::invalid_data, "cannot read {}: expected a manifest for MD5, SHA-1 or SHA-2", path);
    if (bag_rules) bag_rules->encodes_percent = declaration->encodes_percent;

    const std::string directory_prefix = manifest_path.string().substr(0, manifest_path.size() - file_name.size());
    LineParser parser(bag_rules);
    ChunkReader reader(decode_source(source, declaration.value_or(BagDeclaration()).encoding));
    uint64_t line_number = 0;
    for (Chunk chunk; reader.read_chunk(chunk);) {
        if (chunk.is_overlong) return visitor.on_malformed_line("the line is too long for a manifest", line_number + 1);
        const char* const end = chunk.text.data() + chunk.text.size();
        for (const char* start = chunk.text.data(); start < end; skip_line_end(start, end)) {
            std::string_view line(start, std::find_if(start, end, [](char c) { return c == '\n' || c == '\r'; }));
            start += line.size();
            if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
            auto record = parser.parse_line(line);
            ++line_number;
            if (!record) visitor.on_malformed_line(record.error(), line_number);
            if (!record || !*record) continue;
            std::string& file_path = (*record)->path;
            if (!file_path.starts_with('/')) file_path.insert(0, directory_prefix);
            file_path = normalize_path(file_path);
            visitor.on_record(**record, line_number);
        }
    }
}

}  // namespace ctq::manifest
