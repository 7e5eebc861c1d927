#include "store/files/generational_job_index.hpp"

#include <algorithm>

#include <list>

#include "store/files/journal.hpp"
#include "util/hash.hpp"

namespace ctq::files {

void GenerationalJobIndex::end_generation(bool has_claims) {
    if (job_index_) claimed_lines_ = has_claims ? job_index_->get_claimed_lines() : StringList();
    job_index_.reset();
    ++generation_;
}

void GenerationalJobIndex::begin_generation(const FilterRules& rules) {
    job_index_.emplace(rules, std::exchange(claimed_lines_, {}));
    loaded_line_count_ = 0;
}

void GenerationalJobIndex::add_entries(std::span<ScannedEntry> block) {
    // A withheld entry that is running is kept, because its outcome must still be recorded.
    const auto first_withheld = std::remove_if(block.begin(), block.end(), [](const ScannedEntry& scanned) {
        return scanned.is_withheld && (scanned.job_state == nullptr || !scanned.job_state->running_since);
    });
    block = {block.begin(), first_withheld};
    std::list<JobState> due_states;
    for (ScannedEntry& scanned : block) {
        if (scanned.job_state == nullptr || !scanned.job_state->retry_at) continue;
        const std::pair backoff(hash_bytes(scanned.entry.line()), *scanned.job_state->retry_at);
        if (is_skipping_backoffs_) skipped_backoffs_.insert(backoff);
        if (!skipped_backoffs_.contains(backoff)) continue;
        due_states.emplace_back(*scanned.job_state).retry_at.reset();
        scanned.job_state = &due_states.back();
    }
    job_index_.value().add_entries(block);
    loaded_line_count_ += block.size();
}

bool GenerationalJobIndex::needs_compaction() const {
    constexpr uint64_t min_deleted_lines = 4096;
    return job_index_ &&
           loaded_line_count_ >
               2 * (job_index_->get_remaining_count() + job_index_->get_duplicate_count()) + min_deleted_lines;
}

void GenerationalJobIndex::assign_job_ids(std::span<Job> jobs) const {
    for (Job& job : jobs) job.id |= generation_ << 32;
}

[[gnu::always_inline]] inline std::optional<uint64_t> GenerationalJobIndex::find_job_id(const Job& job) const {
    if (!job_index_) return std::nullopt;
    if (job.id >> 32 == generation_) return job.id & UINT32_MAX;
    return job_index_->find_claimed_job(job.entry());
}

std::vector<uint64_t> GenerationalJobIndex::find_job_ids(std::span<const Job> jobs) const {
    std::vector<uint64_t> job_ids;
    job_ids.reserve(jobs.size());
    for (const Job& job : jobs) {
        if (const auto job_id = find_job_id(job)) job_ids.push_back(*job_id);
    }
    return job_ids;
}

void GenerationalJobIndex::requeue_jobs(std::span<const Job> jobs) {
    for (const Job& job : jobs) {
        if (const auto job_id = find_job_id(job)) job_index_.value().requeue_job(*job_id, job.state);
    }
}

void GenerationalJobIndex::mark_started(std::span<const Job> jobs) {
    for (const uint64_t job_id : find_job_ids(jobs)) job_index_.value().mark_started(job_id);
}

std::optional<uint64_t> GenerationalJobIndex::find_entry_id(const Job& job) const {
    return find_job_id(job).transform([this](uint64_t job_id) { return job_index_.value().get_entry_id(job_id); });
}

FinishedDuplicates GenerationalJobIndex::collect_duplicates(std::span<const Job> jobs) {
    FinishedDuplicates duplicates;
    if (!job_index_ || job_index_->get_duplicate_count() == 0) return duplicates;
    duplicates.reserve(job_index_->get_duplicate_ids(find_job_ids(jobs)).size());
    for (const Job& job : jobs) {
        if (const auto job_id = find_job_id(job); job_id && can_finish_duplicates(job))
            job_index_->collect_duplicates(*job_id, job, duplicates);
    }
    return duplicates;
}

std::string GenerationalJobIndex::attach_duplicates(std::span<const Job> jobs) {
    if (!job_index_ || job_index_->get_duplicate_count() == 0) return "";
    return encode_attachments(job_index_->attach_duplicates(find_job_ids(jobs)));
}

std::string GenerationalJobIndex::finish_jobs(std::span<const Job> jobs, const FinishedDuplicates& duplicates,
                                              uint64_t event_count) {
    std::vector<uint64_t> deleted_ids = duplicates.get_entry_ids();
    for (const Job& job : jobs) {
        const auto job_id = find_job_id(job);
        if (!job_id) continue;
        deleted_ids.push_back(job_index_.value().get_entry_id(*job_id));
        if (can_finish_duplicates(job)) job_index_.value().remove_duplicates(*job_id);
        job_index_.value().finish_job(*job_id);
    }
    return encode_tombstones(std::move(deleted_ids), event_count);
}

std::string GenerationalJobIndex::encode_progress_records(std::span<const Job> jobs,
                                                          std::optional<Time> attempt_start) const {
    std::string records;
    for_each_equal_state_group(jobs, [&](std::span<const Job> job_group) {
        std::vector<uint64_t> entry_ids = find_job_ids(job_group);
        for (uint64_t& id : entry_ids) id = job_index_.value().get_entry_id(id);
        JobState job_state = job_group.front().state;
        if (attempt_start) begin_attempt(job_state, jobs.size(), *attempt_start);
        records += encode_progress(std::move(entry_ids), job_state);
    });
    return records;
}

}  // namespace ctq::files
