#pragma once

#include <algorithm>
#include <cstddef>

#include "ctq/time.hpp"
#include "os/system.hpp"

namespace ctq::worker {

/// Chooses how many jobs of one persistent task are claimed as a group, from the task's recent response times. The
/// size is 1 until the task has given a series of fast answers, and again after a slow one.
class GroupSizer {
public:
    /// The expected duration of a group. It bounds how long a group delays other work.
    static constexpr Duration target_duration = 20ms;

    size_t size() const { return size_; }

    /// Records a group that got `answer_count` answers in `elapsed`. Later groups have at most `max_size` jobs.
    void record_group(size_t answer_count, os::SteadyClock::duration elapsed, size_t max_size) {
        const auto fitting_count =
            static_cast<size_t>(target_duration * answer_count / std::max(elapsed, os::SteadyClock::duration(1)));
        if (fitting_count == 0) return reset_size();
        fast_answer_count_ += answer_count;
        size_ = fast_answer_count_ < min_fast_answers_ ? 1 : std::min({fitting_count, fast_answer_count_, max_size});
    }

    /// Records that a slow request has delayed the rest of its group. The series of fast answers that is required
    /// doubles, so that a task which is often slow stops getting groups.
    void record_stall() {
        constexpr size_t max_series_length = 4096;
        min_fast_answers_ = std::min(2 * min_fast_answers_, max_series_length);
        reset_size();
    }

    void reset_size() {
        size_ = 1;
        fast_answer_count_ = 0;
    }

private:
    size_t size_ = 1;
    size_t fast_answer_count_ = 0;
    size_t min_fast_answers_ = 32;
};

}  // namespace ctq::worker
