#include "report/html_writer.hpp"

#include "util/text.hpp"

namespace ctq::report {
namespace {

constexpr std::string_view page_header = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 58em; margin: 2em auto;
       padding: 0 1em; print-color-adjust: exact; }
h1 { margin-bottom: 0; overflow-wrap: anywhere; } h2 { margin: 1.6em 0 .5em; font-size: 1.15em; break-after: avoid; }
h2 + .note { break-after: avoid; } section { break-inside: avoid; }
.note { color: #566170; margin: .3em 0; } .warning { border-left: 4px solid #e69f00; padding: .3em .8em; }
.figures { display: flex; flex-wrap: wrap; gap: .8em; margin: 1.4em 0; }
.figures div { flex: 1; border: 1px solid #d5dae1; border-radius: 6px; padding: .6em .9em; white-space: nowrap; }
.figures b { display: block; font-size: 1.7em; } .figures .failed { background: #b3261e; border: 0; color: #fff; }
svg { width: 100%; } svg text { font-size: 12px; fill: #566170; }
i { display: inline-block; width: .8em; height: .8em; margin-right: .35em; } .key span { margin-right: 1.4em; }
table { border-collapse: collapse; width: 100%; font-size: .93em; } tr { break-inside: avoid; }
th, td { text-align: left; vertical-align: top; padding: .3em .4em; border-bottom: 1px solid #e3e7ec; }
thead th { border-bottom: 2px solid #566170; } .total { font-weight: bold; border-top: 2px solid #566170; }
td { overflow-wrap: anywhere; } .fixed { white-space: nowrap; } .number { text-align: right; white-space: nowrap; }
td.failed { color: #b3261e; background: #fbeae9; font-weight: bold; } code { font-size: .9em; }
pre { margin: .2em 0 0; white-space: pre-wrap; color: #566170; font-size: .9em; }
@page { margin: 15mm; @bottom-right { content: counter(page) " / " counter(pages); font: 9pt sans-serif; } }
@media print { body { font-size: 9.5pt; margin: 0; padding: 0; max-width: none; } }
</style>
)";

}  // namespace

std::string escape_html(std::string_view text, size_t max_bytes) {
    std::string html;
    for (const char character : escape_control_characters(
             text.size() > max_bytes ? to_utf8(text.substr(0, max_bytes)) + "…" : std::string(text)))
        html += std::string_view("<>&\"'").contains(character) ? fmt::format("&#{};", static_cast<int>(character))
                                                               : std::string(1, character);
    return html;
}

std::string format_grouped_number(uint64_t number) {
    return fmt::format("{}", fmt::group_digits(number));
}

void HtmlWriter::begin_page(std::string_view title) const {
    write_line("{0}<title>{1}</title></head><body><h1>{1}</h1>", page_header, title);
}

}  // namespace ctq::report
