#pragma once

#include "cli/options.hpp"
#include "history/reader.hpp"

namespace ctq::cli {

/// The options `--since` and `--until`.
struct TimeRangeOptions {
    std::optional<TimeSpec> since;
    std::optional<TimeSpec> until;

    void declare_options(Options& options) {
        options.add_time_spec(
            "--since", since,
            "The start of the time range: a duration before now, or an ISO date or time. Times are UTC unless they "
            "name an offset.");
        options.add_time_spec("--until", until,
                              "The end of the time range: a duration before now, or the end of this date or time.");
    }

    /// Resolves relative times against `now`. Throws `ErrorKind::usage` if `since` is after `until`.
    history::Query make_query(Time now) const {
        history::Query query{since ? since->get_start_time(now) : epoch,
                             until ? until->get_end_time(now) : infinite_future};
        if (query.since > query.until)
            throw_error(ErrorKind::usage, "--since, {}, is after --until, {}", format_timestamp(query.since),
                        format_timestamp(query.until));
        return query;
    }
};

}  // namespace ctq::cli
