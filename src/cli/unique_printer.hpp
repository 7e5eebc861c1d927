#pragma once

#include <optional>
#include <span>

#include "cli/context.hpp"
#include "cli/options.hpp"
#include "cli/selection.hpp"
#include "entry/duplicate_filter.hpp"
#include "os/system.hpp"
#include "report/json_writer.hpp"
#include "util/bitmap.hpp"

namespace ctq::cli {

/// The options that `dequeue` and `peek` share.
struct PrintOptions {
    std::optional<int64_t> limit;
    bool keep_duplicates = false;
    bool json = false;
    /// Whether to print the task that each entry is at: in JSON, and on a terminal if it is not the first.
    bool shows_current_task = false;

    void declare_options(Options& options);
};

/// Prints a queue's unique entries up to a limit, and sets `is_delivered` on them and on their duplicates.
class UniquePrinter {
public:
    UniquePrinter(const Config& config, const std::string& queue, const PrintOptions& options, Output& output)
        : filter_({config.effects, options.keep_duplicates || config.get_queue_config(queue).keep_duplicates}),
          limit_(static_cast<uint64_t>(options.limit.value_or(INT64_MAX))),
          as_json_(options.json),
          shows_current_task_(options.shows_current_task && (as_json_ || os::is_terminal(os::standard_output))),
          output_(output),
          json_(output.make_sink()) {}

    /// Returns false once the limit is reached. A caller that removes entries must continue, because later blocks may
    /// contain duplicates of printed entries.
    bool print_block(std::span<ScannedEntry> block);
    /// In place of `print_block`, for a caller that removes nothing: prints the entries of `selection`. A duplicate is
    /// printed if its original is not selected.
    bool print_selected_entries(std::span<const ScannedEntry> block, const Selection& selection);
    uint64_t printed_count() const { return printed_count_; }

private:
    void print_entry(const ScannedEntry& pending);

    DuplicateFilter filter_;
    uint64_t limit_;
    bool as_json_;
    bool shows_current_task_;
    Output& output_;
    report::JsonWriter json_;
    uint64_t printed_count_ = 0;
    /// One more than the `delivery_index` of the last printed entry. Every lower index was printed or withheld.
    uint32_t end_delivery_index_ = 0;
    /// The `delivery_index` of each entry that `print_selected_entries` has printed.
    Bitmap printed_indexes_;
};

}  // namespace ctq::cli
