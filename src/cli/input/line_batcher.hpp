#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "os/file.hpp"
#include "os/process.hpp"

namespace ctq::cli {

/// Cuts an endless input into batches of whole lines, as they arrive. A batch ends 10 ms after its first line or at
/// 8 MiB, so a line is passed on quickly, and a fast producer's lines share a sync.
class LineBatcher {
public:
    /// Reading stops once `stop_signals` is readable.
    LineBatcher(const os::File& input, char terminator, const os::SignalReader& stop_signals)
        : input_(input), terminator_(terminator), stop_signals_(stop_signals) {}

    /// Blocks until there is a batch, which is valid until the next call. Returns "" at the end of the input or after a
    /// signal. A line that is too long for an entry is cut to just over that limit.
    std::string_view read_batch();

    /// The number of lines before the last batch.
    uint64_t preceding_line_count() const { return preceding_line_count_; }
    /// After the last batch: the start of a line that a signal has interrupted.
    std::string_view partial_line() const { return std::string_view(buffer_).substr(batch_bytes_); }

private:
    void read_input();

    const os::File& input_;
    char terminator_;
    const os::SignalReader& stop_signals_;
    /// The current batch of `batch_bytes_`, and then the start of the next line.
    std::string buffer_;
    size_t batch_bytes_ = 0;
    uint64_t preceding_line_count_ = 0;
    bool is_finished_ = false;
};

}  // namespace ctq::cli
