#pragma once

#include <optional>

#include "ctq/error.hpp"
#include "ctq/holder.hpp"
#include "os/identity.hpp"

namespace ctq::cli {

/// The options that limit a ticket or barrier that outlives this process: `--lease` or `--lifetime`, and `--owner`.
class HolderOptions {
public:
    std::optional<Duration> lifetime;
    std::optional<int64_t> owner_pid;

    /// Validates the options and identifies the process `owner_pid`. Call it before acquiring the ticket or barrier, so
    /// that a usage error leaves nothing held.
    void resolve_owner() {
        if (lifetime == 0ms)
            throw_error(ErrorKind::usage, "invalid --lease or --lifetime: expected a duration greater than 0");
        owner_ = owner_pid ? os::identify_process(*owner_pid) : std::nullopt;
        if (owner_pid && !owner_)
            throw_error(ErrorKind::usage, "--owner {}: there is no such process; in a script, use --owner $$",
                        *owner_pid);
    }

    /// Returns `holder`, changed to end at `now + lifetime` or with the owner instead of with this process.
    LockHolder make_detached_holder(LockHolder holder, Time now) const {
        holder.is_process_scoped = false;
        holder.expires_at = lifetime ? std::optional(now + *lifetime) : std::nullopt;
        holder.owner = owner_;
        return holder;
    }

private:
    std::optional<ProcessId> owner_;
};

}  // namespace ctq::cli
