#include "os/output_queue.hpp"

#include <poll.h>
#include <unistd.h>

#include <climits>

#include "util/text.hpp"

namespace ctq::os {
namespace {

constexpr size_t max_memory_bytes = size_t{64} * 1024;

}  // namespace

void OutputBuffer::append(std::string_view bytes) {
    text_ += bytes;
    if (text_.size() <= max_memory_bytes) return;
    if (!file_) file_ = File::create_temporary();
    file_.write_at(file_size_, text_);
    file_size_ += text_.size();
    text_.clear();
}

std::string OutputBuffer::read(uint64_t offset, size_t length) const {
    return offset < file_size_ ? file_.read_text(offset, length) : text_.substr(offset - file_size_, length);
}

void OutputQueue::enqueue_output(OutputBuffer output, CompletionCallback on_complete) {
    pending_bytes_ += output.size();
    pending_outputs_.push_back({std::move(output), std::move(on_complete)});
    if (pending_outputs_.size() == 1) write_some();
}

/// Returns true if `write_buffer_` was written completely. Other processes share the file description, so setting
/// O_NONBLOCK is not an option. But once poll reports a pipe as writable, a write of PIPE_BUF bytes does not block.
bool OutputQueue::flush_write_buffer() {
    std::string_view remaining = write_buffer_;
    pollfd writable{descriptor_, POLLOUT, 0};
    while (!remaining.empty() && ::poll(&writable, 1, 0) > 0) {
        const ssize_t byte_count = ::write(descriptor_, remaining.data(), std::min<size_t>(remaining.size(), PIPE_BUF));
        if (byte_count < 0 && errno != EAGAIN && errno != EINTR) throw_errno("write to", name_);
        if (byte_count < 0) break;
        remaining.remove_prefix(static_cast<size_t>(byte_count));
    }
    write_buffer_.erase(0, write_buffer_.size() - remaining.size());
    return write_buffer_.empty();
}

void OutputQueue::write_some() {
    // Writes at most 4 MiB per call, so that the caller's event loop stays responsive.
    for (int block_count = 0; block_count < 64 && !pending_outputs_.empty(); ++block_count) {
        PendingOutput& pending = pending_outputs_.front();
        try {
            const bool is_reported = hooks_.on_start && pending.bytes.size() > 0;
            if (is_reported && pending.read_offset == 0) hooks_.on_start();
            if (write_buffer_.empty()) {
                write_buffer_ = pending.bytes.read(pending.read_offset, max_memory_bytes);
                pending.read_offset += write_buffer_.size();
                if (escapes_controls_) write_buffer_ = escape_control_characters(write_buffer_);
            }
            if (!flush_write_buffer()) return;
            if (is_reported && pending.read_offset == pending.bytes.size())
                hooks_.on_end(pending.bytes.read(pending.read_offset - 1, 1) == "\n");
        } catch (const Error& error) {
            return fail_pending_output(error);
        }
        if (pending.read_offset == pending.bytes.size()) complete_first_output(std::nullopt);
    }
}

void OutputQueue::fail_pending_output(const Error& error) {
    write_buffer_.clear();
    while (!pending_outputs_.empty()) complete_first_output(error);
}

void OutputQueue::complete_first_output(const std::optional<Error>& error) {
    const CompletionCallback on_complete = std::move(pending_outputs_.front().on_complete);
    pending_bytes_ -= pending_outputs_.front().bytes.size();
    pending_outputs_.pop_front();
    if (on_complete) on_complete(error);
}

}  // namespace ctq::os
