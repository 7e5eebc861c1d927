#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "ctq/time.hpp"

namespace ctq {

/// Reads into the start of a buffer, and returns the byte count, which is 0 at the end of the input.
using Source = std::function<size_t(std::span<char>)>;
/// Consumes all of the bytes, or throws.
using Sink = std::function<void(std::string_view)>;

namespace os {
class File;
}

/// The validated entries of one enqueue.
struct EnqueuePayload {
    uint64_t entry_count = 0;
    /// Writes the normalized lines to a sink, in chunks that end with a line feed. May be called more than once.
    std::function<void(const Sink&)> write_lines;
    /// If set, the entries are delayed, and join the end of the queue at this time.
    std::optional<Time> due_at;
    /// If not null, an unnamed file with exactly these lines, which the store may link instead of copying them.
    const os::File* file = nullptr;
    /// True if the ticket fields are the entries' enqueue times, so that a store need not record those.
    bool has_submit_times = false;
};

}  // namespace ctq
