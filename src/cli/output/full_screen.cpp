#include "cli/output/full_screen.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "os/file.hpp"
#include "os/system.hpp"
#include "os/terminal.hpp"

namespace ctq::cli {
namespace {

/// Switches to the alternate screen, hides the cursor and disables line wrapping.
constexpr std::string_view enter_screen_sequence = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view leave_screen_sequence = "\x1b[?7h\x1b[?25h\x1b[?1049l";

/// Ignores write errors, because the terminal may have hung up.
void write_to_terminal(std::string_view bytes) noexcept {
    std::fwrite(bytes.data(), 1, bytes.size(), stdout);
    std::fflush(stdout);
}

}  // namespace

FullScreen::FullScreen() : signals_({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) {
    const std::scoped_lock lock(mutex_);
    signal_thread_ = std::jthread([this](const std::stop_token& stop_token) { handle_signals(stop_token); });
    write_to_terminal(enter_screen_sequence);
}

FullScreen::~FullScreen() {
    signal_thread_.request_stop();
    signal_thread_.join();
    write_to_terminal(leave_screen_sequence);
}

void FullScreen::show_text(std::string text) {
    const std::scoped_lock lock(mutex_);
    text_ = std::move(text);
    os::write_all(os::standard_output, format_frame(), "standard output");
}

void FullScreen::handle_signals(const std::stop_token& stop_token) {
    while (!stop_token.stop_requested()) {
        os::wait_readable({signals_.descriptor()}, 250ms);
        const auto signal_info = signals_.read_signal();
        if (!signal_info) continue;
        const std::scoped_lock lock(mutex_);
        if (signal_info->number != SIGWINCH) {
            write_to_terminal(leave_screen_sequence);
            // The signal is directed at this thread, so that it takes effect before the call returns.
            if (signal_info->number == SIGTSTP) {
                std::raise(SIGSTOP);
            } else {
                os::raise_default_signal(signal_info->number);
            }
            write_to_terminal(enter_screen_sequence);
        }
        write_to_terminal(format_frame());
    }
}

std::string FullScreen::format_frame() const {
    const unsigned width = os::get_terminal_width(os::standard_output);
    const unsigned height = os::get_terminal_height(os::standard_output);
    std::string_view remaining = text_;
    std::string frame;
    // Each row is erased just before it is written, because erasing the whole screen would flicker.
    for (unsigned row = 1; row <= height; ++row) {
        std::string line(consume_token(remaining, '\n'));
        if (row == height && !remaining.empty())
            line = fmt::format("  [{} more lines]", std::ranges::count(remaining, '\n') + 1);
        frame +=
            fmt::format("\x1b[{};1H\x1b[K{}{:.{}}\x1b[m", row, line.starts_with(' ') ? "" : "\x1b[1m", line, width);
    }
    return frame;
}

}  // namespace ctq::cli
