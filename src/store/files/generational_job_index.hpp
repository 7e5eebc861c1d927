#pragma once

#include <set>
#include <utility>

#include <optional>
#include <string>

#include "queue/job_index.hpp"

namespace ctq::files {

/// A `JobIndex` that is discarded and rebuilt at each compaction. Claimed jobs outlive a generation, and are looked up
/// by their line in the next. A job that is not found there, or that completes between two generations, changes
/// nothing and produces no journal record.
class GenerationalJobIndex {
public:
    explicit operator bool() const { return job_index_.has_value(); }
    JobIndex& operator*() { return job_index_.value(); }
    JobIndex* operator->() { return &job_index_.value(); }
    const JobIndex* operator->() const { return &job_index_.value(); }

    /// Discards the index. If `has_claims` is false, it need not be searched for claimed jobs.
    void end_generation(bool has_claims);
    void begin_generation(const FilterRules& rules);
    /// While it is set, `add_entries` skips the back-offs of its entries. They stay skipped in later generations.
    void set_skipping_backoffs(bool is_skipping) { is_skipping_backoffs_ = is_skipping; }
    /// Adds the entries of `block` that are not withheld. Modifies `block`.
    void add_entries(std::span<ScannedEntry> block);
    /// True if finished entries outnumber unfinished ones. Compacting at that point bounds file size and memory at a
    /// constant amortized cost for each entry.
    bool needs_compaction() const;

    /// Adds the generation to the ids of newly claimed `jobs`, as the methods below require.
    void assign_job_ids(std::span<Job> jobs) const;
    void requeue_jobs(std::span<const Job> jobs);
    void mark_started(std::span<const Job> jobs);
    std::optional<uint64_t> find_entry_id(const Job& job) const;
    /// Returns the duplicates that leave the queue with the acknowledged `jobs`.
    FinishedDuplicates collect_duplicates(std::span<const Job> jobs);

    // These return the journal records to append.

    std::string attach_duplicates(std::span<const Job> jobs);
    /// `event_count` is the length of the history with the events of `jobs` and `duplicates`.
    std::string finish_jobs(std::span<const Job> jobs, const FinishedDuplicates& duplicates, uint64_t event_count);
    /// If `attempt_start` is set, the records include an attempt of all `jobs` that began at that time.
    std::string encode_progress_records(std::span<const Job> jobs,
                                        std::optional<Time> attempt_start = std::nullopt) const;

private:
    std::optional<uint64_t> find_job_id(const Job& job) const;
    /// Omits the jobs that are not found.
    std::vector<uint64_t> find_job_ids(std::span<const Job> jobs) const;

    std::optional<JobIndex> job_index_;
    /// Incremented by `end_generation`. It is the upper 32 bits of a job's id.
    uint64_t generation_ = 0;
    /// The lines of the claimed jobs, between two generations.
    StringList claimed_lines_;
    uint64_t loaded_line_count_ = 0;
    bool is_skipping_backoffs_ = false;
    /// The line hash and the due time of each skipped back-off, which the journal still has.
    std::set<std::pair<uint64_t, Time>> skipped_backoffs_;
};

}  // namespace ctq::files
