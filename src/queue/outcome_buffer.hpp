#pragma once

#include <span>
#include <vector>

#include "ctq/consumer.hpp"

namespace ctq {

/// Acknowledged jobs and events that have yet to be written. The jobs count as claimed until then.
struct OutcomeBuffer {
    std::vector<Job> jobs;
    EncodedEvents events;

    bool empty() const { return jobs.empty() && events.history.empty(); }

    void add_outcomes(std::span<const Job> new_jobs, const EncodedEvents& new_events) {
        for (const Job& job : new_jobs) {
            jobs.push_back(job);
            if (job.event_end_offset > 0) jobs.back().event_end_offset += events.history.size();
        }
        events.history += new_events.history;
        events.failed += new_events.failed;
    }
};

}  // namespace ctq
