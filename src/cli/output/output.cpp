#include "cli/output/output.hpp"

#include <cstdio>

#include "os/file.hpp"
#include "os/system.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

constexpr std::string_view clear_line_sequence = "\r\x1b[K";

AsyncMessageWriter* async_message_writer = nullptr;

/// Ignores write errors, so that an unwritable standard error does not abort the operation.
void write_standard_error(std::string_view text) noexcept {
    if (async_message_writer != nullptr) return async_message_writer->enqueue_message(text);
    std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace

void Output::write_unbuffered(std::string_view bytes) const {
    try {
        os::write_all(descriptor_, bytes, descriptor_ == os::standard_output ? "standard output" : "a temporary file");
    } catch (const Error& error) {
        if (error.system_error() == EPIPE) throw BrokenPipe();
        throw;
    }
}

void Output::write_styled(std::string_view text) {
    flush();
    write_unbuffered(text);
}

void Output::flush() {
    if (buffer_.empty()) return;
    if (os::is_terminal(descriptor_)) buffer_ = escape_control_characters(buffer_);
    write_unbuffered(buffer_);
    buffer_.clear();
}

void print_message(std::string_view program_name, std::string_view message) noexcept {
    write_standard_error(fmt::format("{}{}: {}\n", os::is_terminal(os::standard_error) ? clear_line_sequence : "",
                                     program_name, escape_control_characters(message)));
}

void print_task_output(std::string_view lines) noexcept {
    write_standard_error(escape_control_characters(lines));
}

AsyncMessageWriter::AsyncMessageWriter() : queue_(os::standard_error, "standard error", false) {
    async_message_writer = this;
}

AsyncMessageWriter::~AsyncMessageWriter() {
    async_message_writer = nullptr;
}

void AsyncMessageWriter::enqueue_message(std::string_view text) {
    constexpr uint64_t max_queued_bytes = uint64_t{8} << 20;
    if (queue_.pending_bytes() > max_queued_bytes) {
        dropped_bytes_ += text.size();
        return;
    }
    const std::string drop_warning = dropped_bytes_ == 0
                                         ? ""
                                         : fmt::format("[{} dropped, because standard error was not read]\n",
                                                       format_size(std::exchange(dropped_bytes_, 0)));
    queue_.enqueue_output(os::OutputBuffer(drop_warning + std::string(text)));
}

StatusLine::StatusLine()
    : is_terminal_(os::is_terminal(os::standard_error)), next_update_at_(os::SteadyClock::now() + 300ms) {}

bool StatusLine::is_update_due() {
    if (!is_terminal_ || os::SteadyClock::now() < next_update_at_) return false;
    next_update_at_ = os::SteadyClock::now() + 150ms;
    return true;
}

void StatusLine::show_text(std::string_view text) {
    write_standard_error(fmt::format("{}{:.{}}", clear_line_sequence, escape_control_characters(text),
                                     os::get_terminal_width(os::standard_error) - 1));
    is_visible_ = true;
}

void StatusLine::clear() noexcept {
    if (std::exchange(is_visible_, false)) write_standard_error(clear_line_sequence);
}

}  // namespace ctq::cli
