#include "cli/stream_committer.hpp"

#include "os/system.hpp"
#include "util/lines.hpp"

namespace ctq::cli {

bool StreamCommitter::wait_for_stop(Duration timeout) const {
    return os::wait_readable({stop_signals_.descriptor()}, timeout)[0];
}

void StreamCommitter::commit_part(const EnqueuePayload& payload, std::optional<uint64_t> capacity) {
    constexpr Duration capacity_poll_interval = 100ms;
    constexpr Duration reconnect_interval = 500ms;
    constexpr int max_reconnects_after_stop = 20;
    bool is_disconnected = false;
    for (int reconnects_after_stop = 0;;) {
        try {
            if (context_.get_store().enqueue(queue_, payload, capacity)) return;
            if (wait_for_stop(capacity_poll_interval)) capacity.reset();
        } catch (const Error& error) {
            if (error.kind() != ErrorKind::unavailable) throw;
            // The commit may have succeeded. Repeating it then adds duplicates, and loses nothing.
            context_.close_store();
            if (wait_for_stop(0ms) && ++reconnects_after_stop > max_reconnects_after_stop)
                throw_error(error.kind(), "{}; {} that had been read may be lost", error.what(),
                            format_entry_count(payload.entry_count));
            if (!std::exchange(is_disconnected, true))
                context_.print_warning(fmt::format("{}; reconnecting", error.what()));
            os::sleep_for(reconnect_interval);
        }
    }
}

void StreamCommitter::commit_payload(const EnqueuePayload& payload) {
    if (payload.entry_count == 0) return;
    const auto capacity = payload.due_at ? std::nullopt : context_.config().get_queue_config(queue_).capacity;
    // A part must fit long before the queue is empty, or the workers would run out of entries.
    const uint64_t max_part_size = std::max<uint64_t>(capacity.value_or(UINT64_MAX) / 4, 1);
    if (payload.entry_count <= max_part_size) return commit_part(payload, capacity);
    payload.write_lines([&](std::string_view lines) {
        while (!lines.empty()) {
            const std::string_view part_start = lines;
            for (uint64_t i = 0; i < max_part_size && !lines.empty(); ++i) consume_token(lines, '\n');
            EnqueuePayload part = make_payload(std::string(part_start.substr(0, part_start.size() - lines.size())));
            part.has_submit_times = payload.has_submit_times;
            commit_part(part, capacity);
        }
    });
}

}  // namespace ctq::cli
