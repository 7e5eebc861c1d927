#pragma once

#include <algorithm>
#include <cerrno>

#include "ctq/error.hpp"
#include "ctq/time.hpp"

namespace ctq::cli {

/// The delay before a command with `--watch` connects to its database again.
class ReconnectBackoff {
public:
    static bool is_login_rejected(const Error& error) {
        return error.kind() == ErrorKind::unavailable && error.system_error() == EACCES;
    }

    /// Returns 1 s after an outage. After consecutive rejected logins the delay grows, because each one is logged by
    /// the server and may count towards locking the account.
    Duration get_next_delay(const Error& error) {
        delay_ = is_login_rejected(error) ? std::min(4 * delay_, max_delay) : min_delay;
        return delay_;
    }
    void reset() { delay_ = min_delay; }

private:
    static constexpr Duration min_delay = 1s;
    static constexpr Duration max_delay = 5min;

    Duration delay_ = min_delay;
};

}  // namespace ctq::cli
