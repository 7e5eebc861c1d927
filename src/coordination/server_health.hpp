#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordination/slot_semaphore.hpp"
#include "ctq/coordinator.hpp"

// The outages that workers have detected on servers, shared with other workers and with `ctq servers`. An outage is
// stored as a barrier with no owner and no expiry, whose holder's description is the reason.

namespace ctq {

struct Outage {
    Time since;
    std::string reason;
};

struct ServerState {
    /// Set if the whole server is unavailable.
    std::optional<Outage> outage;
    /// Oldest first.
    std::vector<UsedSlot> used_slots;
};

inline SlotPool make_server_slot_pool(const std::string& server, size_t slot_count) {
    return {"server " + server, slot_count};
}

/// The outages and used slots of all servers at one moment.
class ServerHealthSnapshot {
public:
    /// `barriers` is a result of `Coordinator::list_barriers`.
    explicit ServerHealthSnapshot(std::span<const Barrier> barriers);

    ServerState get_server_state(const std::string& server) const;
    /// Returns true if `server` has an outage, either as a whole or for `program`.
    bool is_unavailable(const std::string& server, const std::string& program) const;

private:
    std::optional<Outage> find_outage(const std::string& server, const std::string& program) const;

    /// Only outages and slots.
    std::vector<Barrier> barriers_;
};

/// Reads and writes outages. It holds no state of its own. An empty `program` stands for the whole server.
class ServerHealth {
public:
    explicit ServerHealth(Coordinator& coordinator) : coordinator_(coordinator) {}

    /// Records an outage, which outlives this process. An existing outage keeps its time and its reason.
    void report_outage(const std::string& server, const std::string& program, const std::string& reason);
    /// Removes the outage, if there is one.
    void report_recovery(const std::string& server, const std::string& program);
    ServerHealthSnapshot read_snapshot() const { return ServerHealthSnapshot(coordinator_.list_barriers()); }

private:
    Coordinator& coordinator_;
};

}  // namespace ctq
