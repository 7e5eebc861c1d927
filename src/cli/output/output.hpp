#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "ctq/bytes.hpp"
#include "os/output_queue.hpp"

namespace ctq::cli {

/// Thrown when the reader of an `Output` has closed the pipe, as `head` does. `run_program` then exits 0.
struct BrokenPipe {};

/// A buffered writer for standard output or a file. On a terminal, it escapes control characters.
class Output {
public:
    explicit Output(int descriptor = 1) : descriptor_(descriptor) {}

    void write(std::string_view text) {
        buffer_ += text;
        if (buffer_.size() >= flush_threshold_bytes) flush();
    }
    void write_line(std::string_view text) {
        buffer_ += text;
        buffer_ += '\n';
        if (buffer_.size() >= flush_threshold_bytes) flush();
    }
    Sink make_sink() {
        return [this](std::string_view text) { write(text); };
    }
    /// Writes `text` without escaping its colour sequences. The caller must have escaped any user text in it.
    void write_styled(std::string_view text);
    /// Throws `BrokenPipe` or `ErrorKind::io`. The destructor does not flush.
    void flush();

private:
    static constexpr size_t flush_threshold_bytes = size_t{256} * 1024;

    void write_unbuffered(std::string_view bytes) const;

    int descriptor_;
    std::string buffer_;
};

/// Prints "`program_name`: `message`" on standard error, with control characters escaped.
void print_message(std::string_view program_name, std::string_view message) noexcept;

/// Prints `lines` on standard error, with control characters escaped.
void print_task_output(std::string_view lines) noexcept;

/// During this object's lifetime, writes to standard error are queued, so that a slow reader does not block the worker.
/// While over 8 MiB are queued, messages are dropped, and their size is reported later.
class AsyncMessageWriter {
public:
    AsyncMessageWriter();
    AsyncMessageWriter(const AsyncMessageWriter&) = delete;
    AsyncMessageWriter& operator=(const AsyncMessageWriter&) = delete;
    ~AsyncMessageWriter();

    os::OutputQueue& queue() { return queue_; }
    void enqueue_message(std::string_view text);

private:
    os::OutputQueue queue_;
    uint64_t dropped_bytes_ = 0;
};

/// A progress line on standard error, which each `show_text` overwrites and the destructor clears.
class StatusLine {
public:
    StatusLine();
    StatusLine(const StatusLine&) = delete;
    StatusLine& operator=(const StatusLine&) = delete;
    ~StatusLine() { clear(); }

    /// True at most every 150 ms, starting 300 ms after construction, and only if standard error is a terminal.
    bool is_update_due();
    void show_text(std::string_view text);
    void clear() noexcept;

private:
    bool is_terminal_;
    bool is_visible_ = false;
    std::chrono::steady_clock::time_point next_update_at_;
};

}  // namespace ctq::cli
