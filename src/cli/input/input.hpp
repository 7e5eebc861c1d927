#pragma once

#include <expected>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "ctq/bytes.hpp"
#include "ctq/entry.hpp"
#include "ctq/error.hpp"
#include "util/lines.hpp"

// Readers for the input formats of `enqueue`. Each records an invalid line and continues, in constant memory.

namespace ctq::cli {

/// Collects the errors in one input, which is then rejected as a whole, with the first ten errors and a count of the
/// others.
class InputErrors {
public:
    /// `consequence` is the end of the error message, such as "nothing was enqueued".
    explicit InputErrors(std::string_view consequence) : consequence_(consequence) {}

    /// For a stream: passes each later error to `warn` at once, and sets no limit on their number.
    void report_immediately(WarningHandler warn) { warn_ = std::move(warn); }
    uint64_t error_count() const { return error_count_; }

    /// True if the next error will be reported. If not, the caller need not format its message.
    bool needs_detail() const;
    /// Prefixes `error` with the quoted `object`, if it will be reported. Quoting binary data is expensive.
    std::string format_object_error(std::string_view object, const std::string& error) const;
    void add_error(const std::string& error);
    /// Adds an `error` after which reading cannot continue, and throws `ErrorKind::invalid_data`.
    [[noreturn]] void add_fatal_error(const std::string& error);
    /// Throws `ErrorKind::invalid_data` if any error has been added.
    void throw_if_any() const;

private:
    [[noreturn]] void throw_errors(bool is_complete) const;

    std::string_view consequence_;
    std::string reported_errors_;
    uint64_t error_count_ = 0;
    WarningHandler warn_;
};

struct Input {
    std::string name;
    Source source;
    InputErrors& errors;
    /// For a batch of a stream: the number of lines in the earlier batches.
    uint64_t preceding_line_count = 0;

    /// True if `chunk` is the start of the whole input, where a file's format shows.
    bool is_start(const Chunk& chunk) const { return chunk.offset == 0 && preceding_line_count == 0; }
    void reject_line(uint64_t line_number, std::string_view error) const;
    [[noreturn]] void abort_at_line(uint64_t line_number, std::string_view error) const;
};

/// Receives an object in its stored form, and returns an error if it is invalid.
using AddObject = std::function<std::expected<void, std::string>(std::string_view)>;

void read_entries(const Input& input, const std::function<void(const Entry&)>& add_entry);
void read_object_lines(const Input& input, const AddObject& add_object);
/// Reads NUL-separated names. Accepts any name, and escapes it if necessary.
void read_null_separated(const Input& input, const AddObject& add_object);
/// Reads the objects in `column`. An empty `column` throws an error that lists the file's columns. Detects `separator`
/// if it is unset.
void read_csv_column(const Input& input, std::string_view column, std::optional<char> separator,
                     const AddObject& add_object);

/// Rejects a `line` like the "(3 rows)" that ends psql's output, which would otherwise be a valid object.
std::expected<void, std::string> validate_not_footer(std::string_view line);

}  // namespace ctq::cli
