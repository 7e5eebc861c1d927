#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/context.hpp"
#include "os/process.hpp"

namespace ctq::cli {

/// Adds the batches of `enqueue --stream` to a queue. It waits while the queue is full or the database is unreachable.
class StreamCommitter {
public:
    StreamCommitter(Context& context, std::string queue, const os::SignalReader& stop_signals)
        : context_(context), queue_(std::move(queue)), stop_signals_(stop_signals) {}

    /// Returns when all of `payload` is durable. After a stop signal it ignores the capacity, because the lines have
    /// been read and would be lost, and gives up on an unreachable database after some seconds.
    void commit_payload(const EnqueuePayload& payload);

private:
    void commit_part(const EnqueuePayload& payload, std::optional<uint64_t> capacity);
    /// Returns true if a stop signal is pending.
    bool wait_for_stop(Duration timeout) const;

    Context& context_;
    std::string queue_;
    const os::SignalReader& stop_signals_;
};

}  // namespace ctq::cli
