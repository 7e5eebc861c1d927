#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <span>

#include "os/file.hpp"

namespace ctq::os {

/// A child process that terminates the registered commands and their descendants if this process dies or misses its
/// deadline. The constructor forks, so call it before starting any thread.
class Watchdog {
public:
    /// `grace_period` is the delay between SIGTERM and SIGKILL.
    Watchdog(size_t max_commands, Duration grace_period);
    Watchdog(const Watchdog&) = delete;
    Watchdog& operator=(const Watchdog&) = delete;
    ~Watchdog();

    /// Sets the deadline to `timeout` from now.
    void extend_deadline(Duration timeout);
    /// Does not allocate or throw, so a vfork child may call it.
    void register_process(pid_t leader_pid, int64_t run_id);
    /// Returns false if the watchdog has already terminated the command.
    bool unregister_process(pid_t leader_pid);
    pid_t pid() const { return pid_; }

private:
    struct Cell {
        std::atomic<int64_t> value;
        std::atomic<int64_t> run_id;
    };

    [[noreturn]] void run_loop(const File& pipe);
    void terminate_commands();

    Duration grace_period_;
    pid_t pid_ = 0;
    /// Shared memory. Cell 0 holds the deadline; each other cell holds a command's leader pid and run id, or 0 if it is
    /// free.
    std::span<Cell> cells_;
    /// The write end of a pipe. The watchdog reads end-of-file when this process dies.
    File pipe_;
};

}  // namespace ctq::os
