#pragma once

#include <mutex>
#include <string>
#include <thread>

#include "os/process.hpp"

namespace ctq::cli {

/// Shows text on the alternate screen of the terminal at standard output. The terminal is restored by the destructor,
/// during a suspension, and before a signal terminates the process.
///
/// A thread handles the signals, so that they also take effect while the caller waits for a store. Construct this
/// object before any other thread starts, because threads inherit its signal mask.
class FullScreen {
public:
    FullScreen();
    FullScreen(const FullScreen&) = delete;
    FullScreen& operator=(const FullScreen&) = delete;
    ~FullScreen();

    /// Replaces the screen's content with as much of `text` as fits. Lines that are not indented are bold. The caller
    /// must have escaped control characters. Throws `ErrorKind::io`.
    void show_text(std::string text);

private:
    void handle_signals(const std::stop_token& stop_token);
    /// Requires `mutex_`.
    std::string format_frame() const;

    os::SignalReader signals_;
    /// Guards `text_` and writes to the terminal.
    std::mutex mutex_;
    std::string text_;
    std::jthread signal_thread_;
};

}  // namespace ctq::cli
