#include "coordination/server_health.hpp"

#include <algorithm>

#include "ctq/error.hpp"
#include "util/text.hpp"

namespace ctq {
namespace {

BarrierKey make_outage_key(const std::string& server, const std::string& program) {
    return {program.empty() ? server : server + "|" + quote(program), BarrierKey::Kind::outage};
}

}  // namespace

ServerHealthSnapshot::ServerHealthSnapshot(std::span<const Barrier> barriers) {
    for (const Barrier& barrier : barriers) {
        if (barrier.key.kind == BarrierKey::Kind::outage || barrier.key.kind == BarrierKey::Kind::slot)
            barriers_.push_back(barrier);
    }
}

std::optional<Outage> ServerHealthSnapshot::find_outage(const std::string& server, const std::string& program) const {
    const auto match = std::ranges::find(barriers_, make_outage_key(server, program), &Barrier::key);
    if (match == barriers_.end()) return std::nullopt;
    return Outage{match->holder.acquired_at, match->holder.description};
}

ServerState ServerHealthSnapshot::get_server_state(const std::string& server) const {
    return {find_outage(server, ""), list_used_slots(make_server_slot_pool(server, 0).name, barriers_)};
}

bool ServerHealthSnapshot::is_unavailable(const std::string& server, const std::string& program) const {
    return find_outage(server, "") || find_outage(server, program);
}

void ServerHealth::report_outage(const std::string& server, const std::string& program, const std::string& reason) {
    try {
        coordinator_.acquire_barrier(make_outage_key(server, program),
                                     {HolderKind::worker, reason, coordinator_.now()});
    } catch (const Error& error) {
        // The barrier is held if some worker has already reported this outage.
        if (!error.is_busy()) throw;
    }
}

void ServerHealth::report_recovery(const std::string& server, const std::string& program) {
    coordinator_.release_barrier(make_outage_key(server, program));
}

}  // namespace ctq
