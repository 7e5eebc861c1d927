#include "cli/input/line_batcher.hpp"

#include <algorithm>
#include <optional>

#include "ctq/entry.hpp"
#include "os/system.hpp"

namespace ctq::cli {

void LineBatcher::read_input() {
    constexpr size_t read_bytes = size_t{64} * 1024;
    const size_t old_size = buffer_.size();
    buffer_.resize(old_size + read_bytes);
    buffer_.resize(old_size + input_.read({buffer_.data() + old_size, read_bytes}));
    if (buffer_.size() == old_size) {
        // The input's last line needs no terminator.
        is_finished_ = true;
        batch_bytes_ = buffer_.size();
        return;
    }
    const size_t last_end = std::string_view(buffer_).substr(old_size).rfind(terminator_);
    if (last_end != std::string_view::npos) batch_bytes_ = old_size + last_end + 1;
    // Dropping the middle of an overlong line bounds the memory, and leaves it long enough to be rejected.
    buffer_.resize(std::min(buffer_.size(), batch_bytes_ + max_line_bytes + 1));
}

std::string_view LineBatcher::read_batch() {
    constexpr size_t max_batch_bytes = size_t{8} << 20;
    constexpr Duration batch_delay = 10ms;
    preceding_line_count_ +=
        static_cast<uint64_t>(std::ranges::count(std::string_view(buffer_).substr(0, batch_bytes_), terminator_));
    buffer_.erase(0, std::exchange(batch_bytes_, 0));
    std::optional<std::chrono::steady_clock::time_point> deadline;
    while (!is_finished_ && batch_bytes_ < max_batch_bytes) {
        const auto now = std::chrono::steady_clock::now();
        if (batch_bytes_ > 0 && !deadline) deadline = now + batch_delay;
        if (deadline && now >= *deadline) break;
        const Duration timeout = deadline ? std::chrono::ceil<Duration>(*deadline - now) : 1h;
        const auto is_readable = os::wait_readable({input_.descriptor(), stop_signals_.descriptor()}, timeout);
        is_finished_ = is_readable[1];
        if (is_readable[0] && !is_finished_) read_input();
    }
    return std::string_view(buffer_).substr(0, batch_bytes_);
}

}  // namespace ctq::cli
