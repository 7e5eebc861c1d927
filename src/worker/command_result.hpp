#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ctq::worker {

/// How a local or remote command ended.
struct CommandResult {
    int exit_code = 0;
    /// Describes a signal, a timeout or a failure to start. Empty after a normal exit.
    std::string termination_reason;
    /// The worker terminated it for a reason unrelated to the entry, such as shutdown or a kill request.
    bool is_stopped = false;
    /// The worker terminated it, because of a stop request or a timeout.
    bool is_terminated = false;
    /// Its processes that survived SIGKILL.
    std::vector<int64_t> surviving_pids;
    std::string output;
    /// For a persistent command: it read every request that was sent to it.
    bool is_input_consumed = true;

    /// Returns `termination_reason`, or else the exit code, as in "exit 2".
    std::string describe_exit() const {
        return termination_reason.empty() ? "exit " + std::to_string(exit_code) : termination_reason;
    }
};

/// Keeps the head and the tail of a command's output, in at most `max_bytes`. Of a line that carriage returns rewrite,
/// it keeps the last version.
class OutputSample {
public:
    static constexpr size_t default_max_bytes = 4096;

    explicit OutputSample(size_t max_bytes = default_max_bytes) : max_bytes_(max_bytes) {}

    void append(std::string_view bytes);
    bool empty() const { return total_bytes_ == 0 && last_line_.empty(); }
    /// Returns at most `max_bytes`. If output was omitted, a marker line with the total size replaces it.
    std::string to_string() const;

private:
    void append_final_bytes(std::string_view bytes);
    std::string format_final_bytes() const;

    size_t max_bytes_;
    uint64_t total_bytes_ = 0;
    std::string head_;
    std::string tail_;
    /// The unterminated last line, which may still be rewritten. It is in none of the other members.
    std::string last_line_;
};

}  // namespace ctq::worker
