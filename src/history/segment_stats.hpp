#pragma once

#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "ctq/event.hpp"

namespace ctq::history {

using Day = std::chrono::sys_days;

/// A histogram of run times in bounded memory. Times with the same two leading digits share a bucket.
struct DurationHistogram {
    struct Bucket {
        uint64_t run_count = 0;
        std::chrono::microseconds sum{};
    };
    /// By lower bound in microseconds.
    std::map<int64_t, Bucket> buckets;

    void add_runs(std::chrono::microseconds run_time, uint64_t run_count = 1);
    Bucket get_total() const;
    /// Returns the mean of the bucket that contains the percentile, or 0 if there are no runs.
    std::chrono::microseconds get_percentile(uint64_t percent) const;
};

struct OutcomeCounts {
    std::array<uint64_t, outcome_count> outcomes{};
    /// The numbers of entries that left the queue after this task.
    uint64_t finished = 0;
    uint64_t failed = 0;
    DurationHistogram times;

    uint64_t get_count(Outcome outcome) const { return outcomes.at(static_cast<size_t>(outcome)); }
    void add_counts(const OutcomeCounts& other);
};

/// The latest period of work without a pause of a minute or more, from which the rate is estimated.
struct BusyPeriod {
    /// The start of the first busy period that was added.
    Time first_start;
    Time start;
    Time end;
    /// The number of entries that left the queue between `start` and `end`.
    uint64_t entry_count = 0;

    void add_period(const BusyPeriod& later);
    /// Returns entries per second.
    std::optional<double> get_rate() const;
};

/// Statistics of a series of events. They can be added, so each sealed segment stores its own.
struct SegmentStats {
    Time first_time = infinite_future;
    Time last_time;
    /// By day in UTC, and then by task.
    std::map<Day, std::map<std::string, OutcomeCounts, std::less<>>> days;
    BusyPeriod busy_period;

    bool empty() const { return first_time == infinite_future; }
    /// Adds `event_count` events that have the same fields as `event`. A duplicate is not counted, as it is no run.
    void add_events(const Event& event, uint64_t event_count = 1);
    void add_stats(const SegmentStats& later);
    std::map<std::string, OutcomeCounts> group_by_task() const;
    OutcomeCounts sum_counts() const;

    std::string encode() const;
    /// Throws `CorruptionError`.
    static SegmentStats decode_records(std::string_view records);
};

}  // namespace ctq::history
