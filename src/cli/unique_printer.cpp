#include "cli/unique_printer.hpp"

namespace ctq::cli {
namespace {

bool is_undeliverable(const ScannedEntry& pending) {
    return pending.is_withheld || (pending.is_cancelled && !pending.is_running);
}

}  // namespace

void PrintOptions::declare_options(Options& options) {
    options.add_integer("--limit", "N", limit, 1, INT64_MAX, "Print at most N entries.");
    options.add_flag("--keep-duplicates", keep_duplicates, "Do not filter out duplicates.");
    options.add_flag("--json", json, "One JSON object per line, with the keys user, ticket, tasks and object.");
}

bool UniquePrinter::print_block(std::span<ScannedEntry> block) {
    // `is_withheld` is the same for all entries of an object, so passing withheld entries to `filter_` does not change
    // its decisions for other objects.
    if (printed_count_ == limit_) {
        // Only duplicates of printed entries matter past the limit, so `filter_` need not grow.
        for (ScannedEntry& pending : block) {
            const DuplicateFilter::Decision decision =
                filter_.classify_without_insert(pending.entry, pending.is_attached);
            pending.is_delivered =
                !pending.is_withheld && decision.is_duplicate && decision.delivery_index < end_delivery_index_;
            pending.delivery_number = decision.delivery_index + 1;
        }
        return false;
    }
    const auto decisions = filter_.classify_block(block);
    for (size_t i = 0; i < block.size(); ++i) {
        ScannedEntry& pending = block[i];
        if (is_undeliverable(pending)) continue;
        pending.delivery_number = decisions[i].delivery_index + 1;
        if (decisions[i].is_duplicate) {
            pending.is_delivered = decisions[i].delivery_index < end_delivery_index_;
        } else if (printed_count_ < limit_) {
            pending.is_delivered = true;
            print_entry(pending);
            end_delivery_index_ = decisions[i].delivery_index + 1;
        }
    }
    return printed_count_ < limit_;
}

bool UniquePrinter::print_selected_entries(std::span<const ScannedEntry> block, const Selection& selection) {
    const auto decisions = filter_.classify_block(block);
    for (size_t i = 0; i < block.size() && printed_count_ < limit_; ++i) {
        const ScannedEntry& pending = block[i];
        if (is_undeliverable(pending) || printed_indexes_.contains(decisions[i].delivery_index) ||
            !selection.select_entry(pending.entry))
            continue;
        printed_indexes_.insert(decisions[i].delivery_index);
        print_entry(pending);
    }
    return printed_count_ < limit_;
}

void UniquePrinter::print_entry(const ScannedEntry& pending) {
    const Entry& entry = pending.entry;
    const uint32_t task_index = pending.job_state != nullptr ? pending.job_state->task_index : 0;
    if (as_json_) {
        json_.write_line([&] {
            json_.write_entry_fields(entry);
            if (shows_current_task_) json_.write_field("task", entry.get_task(task_index));
        });
    } else if (shows_current_task_ && task_index > 0) {
        output_.write_line(fmt::format("{}  (at {})", entry.line(), entry.get_task(task_index)));
    } else {
        output_.write_line(entry.line());
    }
    ++printed_count_;
}

}  // namespace ctq::cli
