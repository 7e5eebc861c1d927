#include "cli/object_list.hpp"

#include <boost/algorithm/string/predicate.hpp>

#include "entry/escape.hpp"
#include "entry/syntax.hpp"
#include "manifest/reader.hpp"
#include "os/file.hpp"

namespace ctq::cli {
namespace {

void read_manifest_objects(const std::string& path, const Input& input, const AddObject& add_object) {
    const auto reject_line = [&](const std::string& cause, uint64_t line_number) {
        input.reject_line(line_number, cause);
    };
    const auto add_record = [&](const manifest::Record& record, uint64_t line_number) {
        if (const auto result = add_object(escape_object(record.path)); !result)
            reject_line(result.error(), line_number);
    };
    manifest::read_manifest(path, input.source, {add_record, reject_line});
}

}  // namespace

Options::Option& ObjectList::declare_options(Options& options, std::string_view help) {
    auto& objects_option = options.add_nonempty_string("--objects", "FILE", path_, help);
    const auto& manifest_option =
        options
            .add_nonempty_string("--manifest", "FILE", manifest_path_,
                                 "In place of --objects: the files in a checksum manifest, a BagIt manifest or a "
                                 "hashdeep list, by their absolute paths.")
            .exclude_option(objects_option);
    objects_option.alternative = &manifest_option;
    const auto& null_option =
        options
            .add_flag("-0,--null", is_null_separated_,
                      "The objects are separated by zero bytes, as from find -print0. Any name is then accepted.")
            .require_option(objects_option)
            .exclude_option(manifest_option);
    const auto& column_option =
        options.add_nonempty_string("--column", "NAME", column_, "The file is CSV, with the objects in this column.")
            .require_option(objects_option)
            .exclude_option(null_option)
            .exclude_option(manifest_option);
    options
        .add_string(
            "--separator", "C", separator_,
            "The CSV file's separator; \\t is a tab. Default: a comma, a semicolon or a tab, whichever gives the "
            "column.")
        .require_option(column_option)
        .set_validator([](const std::string& text) -> std::expected<void, std::string> {
            if (text.size() == 1 || text == "\\t") return {};
            return std::unexpected("expected one character");
        });
    return objects_option;
}

std::optional<char> ObjectList::get_terminator() const {
    if (is_null_separated_) return '\0';
    return path_ && !column_ && !boost::iends_with(*path_, ".csv") ? std::optional('\n') : std::nullopt;
}

void ObjectList::read_objects(const Input& input, const AddObject& add_object) const {
    if (manifest_path_) return read_manifest_objects(*manifest_path_, input, add_object);
    if (is_null_separated_) return read_null_separated(input, add_object);
    if (get_terminator()) return read_object_lines(input, add_object);
    std::optional<char> separator;
    if (separator_) separator = separator_ == "\\t" ? '\t' : separator_->front();
    read_csv_column(input, column_.value_or(""), separator, add_object);
}

void ObjectList::read_inventory(std::string_view consequence,
                                const std::function<void(std::string_view)>& add_object) const {
    const os::File file = os::File::open_input(path().value());
    InputErrors errors(consequence);
    read_objects({file.path(), [&](std::span<char> buffer) { return file.read(buffer); }, errors},
                 [&](std::string_view object) -> std::expected<void, std::string> {
                     const auto result = validate_object("||t|", object);
                     if (!result) return std::unexpected(errors.format_object_error(object, result.error()));
                     add_object(object);
                     return {};
                 });
    errors.throw_if_any();
}

}  // namespace ctq::cli
