#pragma once

#include <string>

#include "history/event_log.hpp"

namespace ctq::test {

inline constexpr Time noon{std::chrono::sys_days{std::chrono::year{2026} / 3 / 1} + 12h};

/// Returns a worker's event for `entry`: a failure if `state` is `failed`, and otherwise a success.
inline Event make_outcome(const Entry& entry, Time time, EntryState state = EntryState::finished) {
    return {time,  entry, entry.tasks(), state == EntryState::failed ? Outcome::fail : Outcome::success,
            state, 1,     1500us};
}

/// Encodes that event for the history. `request` is `tasks|object`.
inline std::string encode_outcome(const std::string& request, Time time, EntryState state = EntryState::finished) {
    const std::string line = "u|1|" + request;
    std::string events;
    EventEncoder(events).append_event(make_outcome(Entry(line), time, state));
    return events;
}

}  // namespace ctq::test
