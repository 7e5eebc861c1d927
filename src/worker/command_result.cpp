#include "worker/command_result.hpp"

#include <fmt/format.h>

#include "worker/rewritten_lines.hpp"

namespace ctq::worker {

void OutputSample::append(std::string_view bytes) {
    constexpr size_t max_rewritable_bytes = 4096;
    append_and_collapse_lines(last_line_, bytes);
    // Without a line feed, npos + 1 is 0.
    size_t final_length = last_line_.rfind('\n') + 1;
    if (last_line_.size() - final_length > max_rewritable_bytes) final_length = last_line_.find_last_not_of('\r') + 1;
    append_final_bytes(std::string_view(last_line_).substr(0, final_length));
    last_line_.erase(0, final_length);
}

std::string OutputSample::to_string() const {
    OutputSample complete_sample = *this;
    complete_sample.append_final_bytes(collapse_rewritten_lines(last_line_));
    return complete_sample.format_final_bytes();
}

void OutputSample::append_final_bytes(std::string_view bytes) {
    total_bytes_ += bytes.size();
    const size_t head_bytes = std::min(bytes.size(), max_bytes_ / 2 - head_.size());
    head_ += bytes.substr(0, head_bytes);
    bytes.remove_prefix(head_bytes);

    const size_t max_tail_bytes = max_bytes_ - max_bytes_ / 2;
    tail_ += bytes.substr(bytes.size() - std::min(bytes.size(), max_tail_bytes));
    tail_.erase(0, tail_.size() - std::min(tail_.size(), max_tail_bytes));
}

std::string OutputSample::format_final_bytes() const {
    const std::string truncation_marker =
        total_bytes_ <= max_bytes_ ? "" : fmt::format("\n[... {} bytes in all ...]\n", total_bytes_);
    return truncation_marker.size() > tail_.size() ? head_ + tail_
                                                   : head_ + truncation_marker + tail_.substr(truncation_marker.size());
}

}  // namespace ctq::worker
