#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "cli/output/output.hpp"
#include "util/text.hpp"

namespace ctq::cli {

/// Shows on a terminal how many bytes an export or an import has transferred.
class TransferProgress {
public:
    /// `verb` is in the past tense, and must outlive this object.
    explicit TransferProgress(std::string_view verb) : verb_(verb) {}

    /// `detail` follows the byte count.
    void set_detail(std::string detail) { detail_ = std::move(detail); }

    void add_bytes(uint64_t byte_count) {
        total_bytes_ += byte_count;
        if (status_line_.is_update_due())
            status_line_.show_text(fmt::format("{} {}{}", verb_, format_size(total_bytes_), detail_));
    }

    /// Clears the progress line, and returns a summary.
    std::string finish_transfer(uint64_t queue_count) {
        status_line_.clear();
        return fmt::format("{} {} ({})", verb_, format_count(queue_count, "queue", "queues"),
                           format_size(total_bytes_));
    }

private:
    std::string_view verb_;
    std::string detail_;
    uint64_t total_bytes_ = 0;
    StatusLine status_line_;
};

}  // namespace ctq::cli
