#pragma once

#include "history/event.hpp"
#include "report/csv_writer.hpp"
#include "report/json_writer.hpp"

namespace ctq::report {

/// Prints one event per line or CSV row.
class EventPrinter {
public:
    enum class Format { text, text_with_queue, json, csv };

    /// Prints the header if `format` is `csv`.
    EventPrinter(Format format, const Sink& sink);

    void print_event(std::string_view queue, const Event& event);

private:
    void print_csv_row(std::string_view queue, const Event& event);

    Format format_;
    Sink sink_;
    JsonWriter json_;
    CsvWriter csv_;
    /// Consecutive events often have the same summary, so `summary_` is formatted only when these encoded fields
    /// change.
    std::string summary_fields_;
    std::string summary_;
    std::string line_;
};

}  // namespace ctq::report
