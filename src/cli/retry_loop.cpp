#include "cli/retry_loop.hpp"

#include <algorithm>

#include "os/system.hpp"

namespace ctq::cli {

bool retry_until_timeout(QueueInspector& store, const std::string& queue, std::optional<Duration> timeout,
                         const std::function<bool()>& try_operation) {
    if (try_operation()) return true;
    if (!timeout) return false;
    const auto deadline = os::SteadyClock::now() + *timeout;
    const auto watcher = store.watch_queues({queue});
    while (!try_operation()) {
        const auto remaining_time = std::chrono::ceil<Duration>(deadline - os::SteadyClock::now());
        if (remaining_time <= 0ms) return false;
        // `try_operation` may itself trigger the watcher, so this sleep prevents a busy loop.
        os::sleep_for(std::min(remaining_time, 5ms));
        os::wait_readable({watcher->descriptor()}, std::min(remaining_time, 200ms));
        watcher->poll_changed_queues();
    }
    return true;
}

}  // namespace ctq::cli
