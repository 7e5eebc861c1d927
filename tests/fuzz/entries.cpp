#include <cstdlib>

#include "entry/model.hpp"
#include "entry/syntax.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
    const std::string text(data, size);
    if (ctq::model::read_actual(text) != ctq::model::read_expected(text)) std::abort();

    // Every bad line has a cause, and a clean line reads back as itself.
    std::string clean;
    std::string again;
    const ctq::ParseError fault = ctq::normalize_line(text, clean);
    if (ctq::describe_parse_error(text).empty() != (fault == ctq::ParseError::none || fault == ctq::ParseError::blank))
        std::abort();
    if (fault == ctq::ParseError::none && (ctq::normalize_line(clean, again) != fault || again != clean)) std::abort();
    return 0;
}
