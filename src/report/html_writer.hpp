#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "ctq/bytes.hpp"

namespace ctq::report {

/// Truncates `text` to `max_bytes`, and escapes control characters and HTML metacharacters.
std::string escape_html(std::string_view text, size_t max_bytes = 300);
/// Formats `number` as "1,200".
std::string format_grouped_number(uint64_t number);

/// Writes lines of HTML. It escapes nothing, so pass users' text through `escape_html`.
class HtmlWriter {
public:
    explicit HtmlWriter(Sink sink) : sink_(std::move(sink)) {}

    template <class... Args>
    void write_line(fmt::format_string<Args...> line, Args&&... args) const {
        sink_(fmt::format(line, std::forward<Args>(args)...) + '\n');
    }
    /// Writes the document's head with its style sheet, and `title` as the first heading.
    void begin_page(std::string_view title) const;
    /// Starts a table whose `header_cells` are repeated on each printed page.
    void begin_table(std::string_view header_cells) const { write_line("<table><thead><tr>{}<tbody>", header_cells); }

private:
    Sink sink_;
};

}  // namespace ctq::report
