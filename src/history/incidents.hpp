#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ctq/queue_inspector.hpp"
#include "history/event.hpp"

namespace ctq::history {

/// How an incident ended. The first two values mean that it has not.
enum class Resolution {
    open,
    retrying,      ///< an operator has retried the request, which has not ended yet
    succeeded,     ///< the same request has succeeded since
    inconclusive,  ///< the same request has finished since, with `skip` or `unconfirmed`
    failed_again,  ///< the same request has failed again, which is the next incident
    dismissed,     ///< an operator removed the failure from the failed list, or cancelled its retry
};
inline constexpr std::array<std::string_view, 6> resolution_names{"open",         "retrying",     "succeeded",
                                                                  "inconclusive", "failed_again", "dismissed"};

inline std::string_view to_string(Resolution resolution) {
    return resolution_names.at(static_cast<size_t>(resolution));
}

/// True for a final failure, unless it only summarizes the failures of a container's items.
bool starts_incident(const Event& event);

/// One final failure, and what became of it.
struct Incident {
    std::string queue;
    Time failed_at;
    /// The failure, as `append_event_record` encodes it, without the line feed.
    std::string record;
    Resolution resolution = Resolution::open;
    std::optional<Time> resolved_at;
    /// The account that last retried or dismissed the failure, or "".
    std::string resolved_by;
    /// The comments of the kill, the retry and the dismissal, joined by "; ".
    std::string comment;

    bool is_resolved() const { return resolved_at.has_value(); }
    /// The result is valid until the next use of `parser`.
    const Event& parse_failure(EventParser& parser) const { return parser.parse(RecordReader(record)); }
};

struct IncidentQuery {
    /// An inclusive range for the time of the failure. Its resolution may be later.
    Time since;
    Time until = infinite_future;
    /// If true, failures before `since` are selected too if they are on the failed list.
    bool includes_earlier_open_failures = false;
    std::function<bool(const Event& failure)> matches_failure;
};

/// Returns the incidents of `queues`, by queue and then oldest first. An open failure is found even if its event was
/// pruned.
std::vector<Incident> find_incidents(QueueInspector& store, const TaskEffects& effects,
                                     const std::vector<std::string>& queues, const IncidentQuery& query,
                                     const WarningHandler& warn);

}  // namespace ctq::history
