#include "coordination/lock_holder.hpp"

#include <algorithm>
#include <array>

#include "os/identity.hpp"
#include "os/system.hpp"
#include "util/duration.hpp"
#include "util/text.hpp"

namespace ctq {
namespace {

/// Indexed by `BarrierKey::Kind`. These prefixes are stored. They cannot collide with an object, because no object
/// begins with a control character.
constexpr std::array<std::string_view, 6> key_prefixes{
    "", "\001slot ", "\001outage ", "\001forward ", "\001worker ", "\001undo "};

}  // namespace

LockHolder make_process_holder(HolderKind kind, Time now) {
    return {.kind = kind,
            .description = fmt::format("{:.64}@{}, pid {}", os::get_account_name(), os::get_host_name(), os::get_pid()),
            .acquired_at = now,
            .is_process_scoped = true};
}

int64_t generate_ticket_number() {
    return std::chrono::system_clock::now().time_since_epoch() / 1us;
}

HolderState evaluate_holder_state(const LockHolder& holder, Time now, bool is_liveness_lock_held) {
    // A process-scoped lock lasts while its liveness lock is held, and after that until `expires_at` if that is set.
    if (holder.is_process_scoped && !is_liveness_lock_held)
        return holder.expires_at > now ? HolderState::leased : HolderState::dead;
    // Unset if there is no owner or if it cannot be checked from this process. Only a value of false proves death.
    const auto is_owner_alive = holder.owner ? os::is_alive(*holder.owner) : std::nullopt;
    if (holder.is_process_scoped) return is_owner_alive == false ? HolderState::orphaned : HolderState::running;
    if (is_owner_alive == false) return HolderState::dead;
    if (holder.expires_at.has_value() && holder.expires_at <= now) return HolderState::expired;
    if (is_owner_alive) return HolderState::owned;
    return !holder.expires_at ? HolderState::ownerless : HolderState::leased;
}

bool is_release_imminent(const Barrier& barrier, Time now) {
    const LockHolder& holder = barrier.holder;
    if (holder.expires_at.has_value() && holder.expires_at < now + 1min) return true;
    return holder.kind == HolderKind::worker && barrier.state == HolderState::running;
}

Duration get_barrier_retry_delay(const Barrier& barrier, Time now) {
    return std::clamp<Duration>((now - barrier.holder.acquired_at) / 2, 2ms, 500ms);
}

std::string encode_barrier_key(const BarrierKey& key) {
    return std::string(key_prefixes.at(static_cast<size_t>(key.kind))) + key.name;
}

BarrierKey decode_barrier_key(std::string_view encoded_key) {
    // The search ends at index 0 at the latest, whose prefix is empty.
    size_t kind_index = key_prefixes.size() - 1;
    while (!encoded_key.starts_with(key_prefixes.at(kind_index))) --kind_index;
    return {std::string(encoded_key.substr(key_prefixes.at(kind_index).size())),
            static_cast<BarrierKey::Kind>(kind_index)};
}

std::string_view to_string(HolderState state) {
    constexpr std::array<std::string_view, 7> state_names{"running",   "orphaned", "owned", "leased",
                                                          "ownerless", "expired",  "dead"};
    return state_names.at(static_cast<size_t>(state));
}

std::string describe_holder(const LockHolder& holder, HolderState state, Time now) {
    std::string description = fmt::format("taken {} ago by {} ({})", format_duration(now - holder.acquired_at),
                                          to_string(holder.kind), holder.description);
    switch (state) {
        case HolderState::running: return description + ", which is running";
        case HolderState::ownerless:
            return description + (holder.owner ? ", whose owner cannot be checked from here" : ", with no owner");
        case HolderState::expired: return description + ", whose lease has expired";
        case HolderState::orphaned: return description + ", which has died, but a command that it started still runs";
        case HolderState::dead:
            return description + (holder.is_process_scoped
                                      ? ", which has died"
                                      : fmt::format(", whose owner {} has died", holder.owner->pid));
        case HolderState::owned: description += fmt::format(", whose owner {} is alive", holder.owner->pid); break;
        case HolderState::leased: break;
    }
    return !holder.expires_at
               ? description
               : fmt::format("{}, for another {}", description, format_duration(*holder.expires_at - now));
}

std::string describe_mutex_owner(const MutexOwner& mutex_owner, Time now) {
    if (mutex_owner.pid == 0) return "another process holds its mutex";
    return fmt::format("process {} has held its mutex for {}{}", mutex_owner.pid,
                       format_duration(now - mutex_owner.acquired_at),
                       mutex_owner.is_stopped ? ", and is stopped" : "");
}

std::string describe_ticket_remedy(const std::string& queue, const Ticket& ticket) {
    if (is_running(ticket.state)) return "wait for that process, or stop it";
    if (has_ended(ticket.state))
        return fmt::format("wait for the next change to the queue, or run: ctq release {} --stuck",
                           quote_for_shell(queue));
    if (ticket.holder.kind == HolderKind::forward) return fmt::format("ctq forward {}", quote_for_shell(queue));
    const std::string release_command = fmt::format("ctq release {} {}", quote_for_shell(queue), ticket.number);
    return ticket.state == HolderState::owned ? fmt::format("stop process {}, or if it has processed the entries: {}",
                                                            ticket.holder.owner->pid, release_command)
                                              : release_command;
}

Error make_queue_held_error(const std::string& queue, const Ticket& ticket, Time now) {
    return {ErrorKind::held,
            fmt::format("queue {} is held by ticket {}, {}; to free it: {}", quote(queue), ticket.number,
                        describe_holder(ticket.holder, ticket.state, now), describe_ticket_remedy(queue, ticket))};
}

std::string describe_pause(Time paused_until, Time now) {
    return paused_until == infinite_future ? "paused until it is resumed"
                                           : "paused for another " + format_duration(paused_until - now);
}

Error make_queue_paused_error(const std::string& queue, Time paused_until, Time now) {
    return {ErrorKind::paused, fmt::format("queue {} is {}; to end the pause, run: ctq resume {}", quote(queue),
                                           describe_pause(paused_until, now), quote_for_shell(queue))};
}

Error make_barrier_held_error(const Barrier& barrier, Time now) {
    return {ErrorKind::held, fmt::format("barrier {} is held: {}", quote(barrier.key.name),
                                         describe_holder(barrier.holder, barrier.state, now))};
}

}  // namespace ctq
