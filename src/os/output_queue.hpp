#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "os/file.hpp"

namespace ctq::os {

/// Buffers output until the caller decides whether to print it: up to 64 KiB in memory, and the excess in a temporary
/// file.
class OutputBuffer {
public:
    OutputBuffer() = default;
    explicit OutputBuffer(std::string text) : text_(std::move(text)) {}

    void append(std::string_view bytes);
    uint64_t size() const { return file_size_ + text_.size(); }
    std::string read(uint64_t offset, size_t length) const;

private:
    File file_;
    uint64_t file_size_ = 0;
    /// The bytes that follow the first `file_size_` bytes, which are in `file_`.
    std::string text_;
};

/// Writes buffers to a borrowed descriptor, in order and without interleaving, and never blocks on its reader.
class OutputQueue {
public:
    /// Receives `nullopt` once the buffer is written completely, or else the error.
    using CompletionCallback = std::function<void(const std::optional<Error>&)>;

    /// Lets another writer to the same terminal keep out of a buffer's output. Empty buffers are not reported.
    struct WriteHooks {
        std::function<void()> on_start;
        /// Not called after an error.
        std::function<void(bool ends_with_line_feed)> on_end;
    };

    /// `escapes_controls` escapes control characters, for a terminal. `name` is for error messages.
    OutputQueue(int descriptor, std::string name, bool escapes_controls)
        : descriptor_(descriptor), name_(std::move(name)), escapes_controls_(escapes_controls) {}

    void set_write_hooks(WriteHooks hooks) { hooks_ = std::move(hooks); }

    /// `on_complete` may be called before this function returns.
    void enqueue_output(OutputBuffer output, CompletionCallback on_complete = nullptr);
    /// Writes pending output until the descriptor would block.
    void write_some();
    /// Discards all pending output, and passes `error` to each completion callback.
    void fail_pending_output(const Error& error);

    uint64_t pending_bytes() const { return pending_bytes_; }
    /// Returns the descriptor to poll for writability, or -1 if no output is pending.
    int get_poll_descriptor() const { return pending_outputs_.empty() ? -1 : descriptor_; }

private:
    struct PendingOutput {
        OutputBuffer bytes;
        CompletionCallback on_complete;
        uint64_t read_offset = 0;
    };

    bool flush_write_buffer();
    void complete_first_output(const std::optional<Error>& error);

    int descriptor_;
    std::string name_;
    bool escapes_controls_;
    /// Both are set, or neither.
    WriteHooks hooks_;
    std::deque<PendingOutput> pending_outputs_;
    /// Bytes that were read from the first pending output and are not yet written.
    std::string write_buffer_;
    uint64_t pending_bytes_ = 0;
};

}  // namespace ctq::os
