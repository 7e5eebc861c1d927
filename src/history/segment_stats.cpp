#include "history/segment_stats.hpp"

#include "entry/task_list.hpp"
#include "util/record.hpp"

namespace ctq::history {

using std::chrono::microseconds;

void DurationHistogram::add_runs(microseconds run_time, uint64_t run_count) {
    int64_t bucket_width = 1;
    while (run_time.count() / 100 >= bucket_width) bucket_width *= 10;
    Bucket& bucket = buckets[run_time.count() / bucket_width * bucket_width];
    bucket.run_count += run_count;
    bucket.sum += run_time * static_cast<int64_t>(run_count);
}

DurationHistogram::Bucket DurationHistogram::get_total() const {
    Bucket total;
    for (const auto& [lower_bound, bucket] : buckets)
        total = {total.run_count + bucket.run_count, total.sum + bucket.sum};
    return total;
}

microseconds DurationHistogram::get_percentile(uint64_t percent) const {
    const uint64_t rank = (get_total().run_count * percent + 99) / 100;
    uint64_t cumulative_count = 0;
    for (const auto& [lower_bound, bucket] : buckets) {
        cumulative_count += bucket.run_count;
        if (cumulative_count >= rank && bucket.run_count > 0)
            return bucket.sum / static_cast<int64_t>(bucket.run_count);
    }
    return {};
}

void OutcomeCounts::add_counts(const OutcomeCounts& other) {
    for (size_t i = 0; i < outcomes.size(); ++i) outcomes[i] += other.outcomes[i];
    finished += other.finished;
    failed += other.failed;
    for (const auto& [lower_bound, bucket] : other.times.buckets) {
        DurationHistogram::Bucket& own_bucket = times.buckets[lower_bound];
        own_bucket = {own_bucket.run_count + bucket.run_count, own_bucket.sum + bucket.sum};
    }
}

void BusyPeriod::add_period(const BusyPeriod& later) {
    if (later.end == epoch) return;
    if (end == epoch) first_start = later.first_start;
    if (later.start > later.first_start || later.start > end + 1min) {
        start = later.start;
        entry_count = 0;
    }
    end = std::max(end, later.end);
    entry_count += later.entry_count;
}

std::optional<double> BusyPeriod::get_rate() const {
    if (entry_count == 0) return std::nullopt;
    return static_cast<double>(entry_count) * 1000 / static_cast<double>(std::max(end - start, 1ms).count());
}

void SegmentStats::add_events(const Event& event, uint64_t event_count) {
    first_time = std::min(first_time, event.time);
    last_time = std::max(last_time, event.time);
    if (event.outcome == Outcome::duplicate) return;
    if (event.is_task_outcome()) {
        const Time start = event.time - std::chrono::ceil<Duration>(event.run_time);
        busy_period.add_period({start, start, event.time, event.entry_state == EntryState::pending ? 0 : event_count});
    }
    OutcomeCounts* task_counts = nullptr;
    for (const std::string_view task : split_task_list(event.task)) {
        auto& counts_by_task = days[std::chrono::floor<std::chrono::days>(event.time)];
        const auto match = counts_by_task.find(task);
        task_counts = match != counts_by_task.end() ? &match->second : &counts_by_task[std::string(task)];
        task_counts->outcomes.at(static_cast<size_t>(event.outcome)) += event_count;
        if (event.run_time > 0us) task_counts->times.add_runs(event.run_time, event_count);
    }
    // An entry that leaves the queue is counted under the last of the event's tasks.
    if (task_counts == nullptr) return;
    if (event.entry_state == EntryState::finished) task_counts->finished += event_count;
    if (event.entry_state == EntryState::failed) task_counts->failed += event_count;
}

void SegmentStats::add_stats(const SegmentStats& later) {
    first_time = std::min(first_time, later.first_time);
    last_time = std::max(last_time, later.last_time);
    busy_period.add_period(later.busy_period);
    for (const auto& [day, tasks] : later.days) {
        for (const auto& [task, counts] : tasks) days[day][task].add_counts(counts);
    }
}

std::map<std::string, OutcomeCounts> SegmentStats::group_by_task() const {
    std::map<std::string, OutcomeCounts> result;
    for (const auto& [day, tasks] : days) {
        for (const auto& [task, counts] : tasks) result[task].add_counts(counts);
    }
    return result;
}

OutcomeCounts SegmentStats::sum_counts() const {
    OutcomeCounts result;
    for (const auto& [task, counts] : group_by_task()) result.add_counts(counts);
    return result;
}

std::string SegmentStats::encode() const {
    std::string records = encode_record(first_time, last_time, busy_period.first_start, busy_period.start,
                                        busy_period.end, busy_period.entry_count);
    for (const auto& [day, tasks] : days) {
        for (const auto& [task, counts] : tasks) {
            RecordWriter record;
            record << Time(day) << task << counts.finished << counts.failed << counts.outcomes.size();
            for (const uint64_t count : counts.outcomes) record << count;
            for (const auto& [lower_bound, bucket] : counts.times.buckets)
                record << lower_bound << bucket.run_count << bucket.sum.count();
            record.append_to(records);
        }
    }
    return records;
}

SegmentStats SegmentStats::decode_records(std::string_view records) {
    RecordReader head(consume_token(records, '\n'));
    SegmentStats stats{head.read_time(),
                       head.read_time(),
                       {},
                       {head.read_time(), head.read_time(), head.read_time(), head.read_number()}};
    while (!records.empty()) {
        RecordReader record(consume_token(records, '\n'));
        auto& tasks = stats.days[std::chrono::floor<std::chrono::days>(record.read_time())];
        OutcomeCounts& counts = tasks[record.read_text()];
        counts.finished = record.read_number();
        counts.failed = record.read_number();
        const uint64_t outcomes = record.read_number();
        if (outcomes > outcome_count)
            throw CorruptionError(fmt::format("expected at most {} outcome counts, found {}", outcome_count, outcomes));
        for (uint64_t& count : std::span(counts.outcomes).first(outcomes)) count = record.read_number();
        while (!record.is_at_end()) {
            DurationHistogram::Bucket& bucket = counts.times.buckets[record.read_number<int64_t>()];
            bucket = {record.read_number(), microseconds(record.read_number<int64_t>())};
        }
    }
    return stats;
}

}  // namespace ctq::history
