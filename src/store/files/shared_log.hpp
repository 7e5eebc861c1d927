#pragma once

#include <functional>
#include <string>

#include "store/files/state_directory.hpp"

namespace ctq::files {

/// A lock-free log that any number of processes append to and replay, so a stopped process blocks no other. O_APPEND
/// writes are atomic, so all processes read the same records in the same order.
///
/// Any process may rotate the log by appending a `sealed` line. Records after the first seal are ignored. A process
/// that reads the seal publishes the next generation (`NAME.1`, `NAME.2`, ...), which starts with a checkpoint; the
/// first process to link that name wins. The highest generation is the current log, and is never removed.
class SharedLog {
public:
    struct Callbacks {
        /// Called when a new generation is opened. Must discard all replayed state.
        std::function<void()> reset_state;
        /// Called with each record and its byte offset in the generation.
        std::function<void(std::string_view record, uint64_t offset)> apply_record;
        /// Returns the initial records of the next generation.
        std::function<std::string()> make_checkpoint;
    };

    /// If `mode` is `Mode::read`, the log creates no file, and replay stops at a seal that has no successor generation.
    SharedLog(StateDirectory directory, std::string name, os::OpenMode mode, Callbacks callbacks)
        : directory_(std::move(directory)), name_(std::move(name)), mode_(mode), callbacks_(std::move(callbacks)) {}

    const StateDirectory& directory() const { return directory_; }
    /// Number of bytes of the current generation that have been replayed.
    uint64_t replayed_offset() const { return replayed_offset_; }

    /// Returns false if the generation that was last replayed has been deleted, replaced or truncated.
    bool is_file_current() const;

    /// Replays the records appended since the last call, across generations.
    void replay_new_records();
    /// Appends `record` and replays the log at least up to it. Returns false if it reached a seal, in which case
    /// `record` may have been ignored.
    bool append_record(std::string_view record, bool is_durable);
    void rotate_log();

private:
    /// Replays new records, and returns false at a seal. `own_record` is the bytes that this process has just appended,
    /// if any.
    bool replay_until_seal(std::string_view own_record = "");
    bool open_latest_generation();
    std::optional<uint64_t> find_latest_generation() const;
    void publish_generation(uint64_t generation, const std::string& records) const;
    std::string get_file_name(uint64_t generation) const;

    StateDirectory directory_;
    std::string name_;
    os::OpenMode mode_;
    Callbacks callbacks_;
    os::File file_;
    uint64_t generation_ = 0;
    uint64_t replayed_offset_ = 0;
    std::string buffer_;
};

}  // namespace ctq::files
