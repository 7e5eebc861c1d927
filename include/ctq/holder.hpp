#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ctq/time.hpp"

namespace ctq {

/// Identifies a process across machines, boots, PID namespaces and PID reuse.
struct ProcessId {
    std::string machine;
    std::string boot;
    std::string pid_namespace;
    int64_t pid = 0;
    int64_t start_ticks = 0;
};

/// The commands that take tickets and barriers. `unkillable_command` stands for a task's processes that could not be
/// ended.
enum class HolderKind { other, worker, forward, dequeue, cancel, barrier, unkillable_command };

/// Indexed by `HolderKind`. These strings are stored; an unknown one reads as `other`.
inline constexpr std::array<std::string_view, 7> holder_kind_names{"ctq",
                                                                   "ctq-worker",
                                                                   "ctq forward",
                                                                   "ctq dequeue",
                                                                   "ctq cancel",
                                                                   "ctq barrier",
                                                                   "a command that could not be ended"};

inline std::string_view to_string(HolderKind kind) {
    return holder_kind_names.at(static_cast<size_t>(kind));
}

/// The holder of a ticket or a barrier, and the conditions that release it.
struct LockHolder {
    HolderKind kind = HolderKind::other;
    /// The account, host and process id, for messages.
    std::string description;
    Time acquired_at;
    /// If true, the lock lasts as long as its liveness lock, which the kernel or the database releases when the process
    /// exits.
    bool is_process_scoped = false;
    /// The end of the lease. A process-scoped lock lasts at least until this time.
    std::optional<Time> expires_at;
    std::optional<ProcessId> owner;
};

enum class HolderState {
    running,    ///< its liveness lock is held
    orphaned,   ///< its process has died, and a command that it started still runs
    owned,      ///< its `owner` process is alive
    leased,     ///< it ends only at `expires_at`
    ownerless,  ///< it ends only by an explicit release
    expired,    ///< `expires_at` has passed
    dead,       ///< its process or `owner` has exited
};

inline bool is_running(HolderState state) {
    return state == HolderState::running || state == HolderState::orphaned;
}

inline bool has_ended(HolderState state) {
    return state == HolderState::expired || state == HolderState::dead;
}

struct Ticket {
    int64_t number = 0;
    LockHolder holder;
    /// The holder's state when the store loaded the ticket.
    HolderState state = HolderState::running;
};

/// The resource that a barrier locks. Keys of different kinds never conflict.
struct BarrierKey {
    enum class Kind {
        object,   ///< an entry's object, or any key that a user gives to `ctq barrier`
        slot,     ///< one slot of a `SlotSemaphore`
        outage,   ///< marks a server as unavailable since `acquired_at`
        forward,  ///< the forwarding of a queue
        worker,   ///< proves that a worker in the registry is alive
        undo,     ///< the restoring of a queue's cancelled entries
    };

    std::string name;
    Kind kind = Kind::object;

    bool operator==(const BarrierKey&) const = default;
};

struct Barrier {
    BarrierKey key;
    LockHolder holder;
    HolderState state = HolderState::running;
};

/// A process-scoped barrier on one or more keys. The destructor releases it, unless it was extended or detached.
class BarrierGuard {
public:
    virtual ~BarrierGuard() = default;
    /// Returns a descriptor that keeps the barrier held in any process that inherits it, or -1.
    virtual int get_liveness_fd() const = 0;
    /// Keeps the barrier held until `expires_at`, even if this object is destroyed. An unset time cancels the
    /// extension.
    virtual void extend_until(std::optional<Time> expires_at) = 0;
    /// Stores the session id of the command that runs under the barrier. If this process dies, the barrier stays held
    /// until that session has ended, even if it has closed the liveness descriptor. `is_persistent` means that the same
    /// command will serve other barriers afterwards.
    virtual void record_command_session(int64_t /*session*/, bool /*is_persistent*/) {}
    /// Releases all keys but `retained_keys`, which are in their stored encoding. There must be at least one.
    virtual void retain_keys(std::span<const std::string_view> retained_keys) = 0;
    /// Passes the barrier to `holder`, which is not process-scoped, so that it outlives this object.
    virtual void detach_from_process(const LockHolder& holder) = 0;
};

}  // namespace ctq
