#include "store/postgres/journal.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "history/chain.hpp"
#include "history/event_log.hpp"
#include "store/postgres/corruption.hpp"
#include "store/postgres/statements.hpp"
#include "util/bitmap.hpp"
#include "util/hash.hpp"

namespace ctq::postgres {
namespace {

std::string encode_ids(std::vector<uint64_t> ids) {
    if (!std::ranges::is_sorted(ids)) std::ranges::sort(ids);
    return encode_run_lengths(ids);
}

std::string encode_job_ids(std::span<const Job> jobs) {
    std::vector<uint64_t> ids;
    ids.reserve(jobs.size());
    for (const Job& job : jobs) ids.push_back(job.id);
    return encode_ids(std::move(ids));
}

template <class Visitor>
void for_each_id(const std::string& encoded_ids, const Visitor& visit) {
    for (const auto [begin, end] : parse_run_lengths(encoded_ids, INT64_MAX)) {
        for (uint64_t id = begin; id < end; ++id) visit(static_cast<int64_t>(id));
    }
}

/// Returns a Bloom filter of `key_hashes` with one hash function and 32 bits for each key, in the layout that
/// `ctq.may_hold` reads. Its false positive rate is 1/32. For few keys it returns "", which matches every key.
std::string make_key_filter(const Int64Array& key_hashes) {
    constexpr size_t max_unfiltered_keys = 4096;
    if (key_hashes.size() <= max_unfiltered_keys) return "";
    std::string filter(4 * key_hashes.size(), '\0');
    for (const int64_t key_hash : key_hashes) {
        char& byte = filter[static_cast<size_t>(key_hash >> 3 & 0xfffffff) % filter.size()];
        byte = static_cast<char>(byte | 1 << (key_hash & 7));
    }
    return filter;
}

}  // namespace

int64_t hash_key(std::string_view object) {
    return static_cast<int64_t>(hash_bytes(object));
}

void append_claim_records(std::string& output, int64_t session_id, bool is_fence, std::span<const Job> jobs,
                          Time started_at) {
    // "|" is a safe separator, because it cannot occur in an object.
    std::string objects;
    for (const Job& job : jobs) objects.append(job.entry().object()).push_back('|');
    append_record(output, "claim", encode_job_ids(jobs), session_id, is_fence, objects);
    for_each_equal_state_group(jobs, [&](std::span<const Job> group) {
        JobState job_state = group.front().state;
        begin_attempt(job_state, jobs.size(), started_at);
        append_record(output, "progress", encode_job_ids(group), job_state);
    });
}

void append_progress_records(std::string& output, std::span<const Job> jobs, bool is_requeued) {
    for_each_equal_state_group(jobs, [&](std::span<const Job> group) {
        append_record(output, is_requeued ? "keep" : "progress", encode_job_ids(group), group.front().state);
    });
}

void append_delete_record(std::string& output, std::span<const Job> jobs) {
    if (!jobs.empty()) append_record(output, "gone", encode_job_ids(jobs));
}

void append_delete_record(std::string& output, std::vector<uint64_t> ids) {
    if (!ids.empty()) append_record(output, "gone", encode_ids(std::move(ids)));
}

void append_attached_record(std::string& output, std::vector<uint64_t> ids) {
    if (!ids.empty()) append_record(output, "attached", encode_ids(std::move(ids)));
}

std::string make_session_end_record(int64_t session_id) {
    return encode_record("end", session_id);
}

std::string make_skip_backoffs_record() {
    return encode_record("now");
}

std::string make_failed_list_record() {
    return encode_record("failed");
}

void Journal::reset_to_checkpoint(int64_t checkpoint_row) {
    const ChangeCounters previous_counters = change_counters_;
    *this = Journal(queue_id_);
    checkpoint_row_ = last_row_ = checkpoint_row;
    change_counters_ = {previous_counters.invalidations + 1, previous_counters.ended_sessions + 1,
                        previous_counters.failed_list_updates + 1};
}

void Journal::prefetch_new_rows(Connection& connection) const {
    connection.prefetch_result(sql::select_journal_rows, {queue_id_, last_row_});
}

bool Journal::replay_new_rows(Connection& connection) {
    const auto rows =
        connection.select_rows<int64_t, bool, std::string_view>(sql::select_journal_rows, {queue_id_, last_row_});
    for (const auto& [row_number, is_checkpoint, records] : rows) {
        if (is_checkpoint) reset_to_checkpoint(row_number);
        try {
            apply_records(records);
        } catch (const CorruptionError& error) {
            throw error.add_location(describe_row_location(connection, "ctq.journal", queue_id_, row_number));
        }
        last_row_ = row_number;
    }
    return !rows.empty();
}

void Journal::apply_records(std::string_view records) {
    while (!records.empty()) apply_record(RecordReader(consume_token(records, '\n')));
}

void Journal::apply_record(RecordReader record) {
    const std::string kind = record.read_text();
    if (kind == "floor") {
        low_watermark_ = record.read_number<int64_t>();
    } else if (kind == "failed") {
        ++change_counters_.failed_list_updates;
    } else if (kind == "now") {
        for (auto& [entry_id, job_state] : job_states_) job_state.retry_at.reset();
        ++change_counters_.invalidations;
    } else if (kind == "end") {
        std::erase_if(claims_, [session_id = record.read_number<int64_t>()](const auto& id_and_value) {
            return id_and_value.second.session_id == session_id;
        });
        claimed_fence_count_ = static_cast<size_t>(
            std::ranges::count_if(claims_, [](const auto& id_and_value) { return id_and_value.second.is_fence; }));
        ++change_counters_.ended_sessions;
    } else if (kind == "effects" || kind == "start") {
        // Schema 2 wrote these, and `migrate_version_2_duplicates` has applied them to the chunks.
    } else {
        apply_to_entries(kind, record);
    }
}

void Journal::apply_to_entries(std::string_view kind, RecordReader& record) {
    const std::string ids = record.read_text();
    if (kind == "claim") {
        const auto session_id = record.read_number<int64_t>();
        const bool is_fence = record.read_flag();
        const std::string objects = record.read_text();
        std::string_view remaining_objects = objects;
        for_each_id(ids, [&](int64_t id) {
            const bool is_inserted =
                claims_.emplace(id, ClaimInfo{session_id, std::string(consume_token(remaining_objects, '|')), is_fence})
                    .second;
            claimed_fence_count_ += is_inserted && is_fence ? 1 : 0;
        });
    } else if (kind == "progress" || kind == "keep") {
        for_each_id(ids, [&, job_state = record.read_job_state()](int64_t id) {
            set_job_state(id, job_state);
            if (kind == "keep") release_claim(id);
        });
    } else if (kind == "attached") {
        for_each_id(ids, [&](int64_t id) { attached_ids_.insert(id); });
    } else if (kind == "cancelled") {
        for_each_id(ids, [&](int64_t id) { mark_cancelled(id); });
    } else if (kind == "gone") {
        for_each_id(ids, [&](int64_t id) { mark_deleted(id); });
    } else {
        throw CorruptionError(fmt::format("unknown journal record kind {}", quote(kind)));
    }
}

void Journal::set_job_state(int64_t entry_id, const JobState& job_state) {
    if (job_state == JobState()) {
        job_states_.erase(entry_id);
    } else {
        job_states_.insert_or_assign(entry_id, job_state);
    }
}

void Journal::release_claim(int64_t entry_id) {
    const auto claim = claims_.extract(entry_id);
    if (!claim || !claim.mapped().is_fence) return;
    assert(claimed_fence_count_ > 0);
    --claimed_fence_count_;
}

void Journal::mark_deleted(int64_t entry_id) {
    deleted_ids_.insert(entry_id);
    max_deleted_id_ = std::max(max_deleted_id_, entry_id);
    attached_ids_.erase(entry_id);
    cancelled_ids_.erase(entry_id);
    job_states_.erase(entry_id);
    release_claim(entry_id);
}

const JobState* Journal::find_job_state(int64_t entry_id) const {
    const auto match = job_states_.find(entry_id);
    return match == job_states_.end() ? nullptr : &match->second;
}

bool Journal::has_backoffs() const {
    return std::ranges::any_of(job_states_,
                               [](const auto& id_and_value) { return id_and_value.second.retry_at.has_value(); });
}

Int64Array Journal::get_claimed_key_hashes() const {
    Int64Array key_hashes;
    key_hashes.reserve(claims_.size());
    for (const auto& [entry_id, claim_info] : claims_) key_hashes.push_back(hash_key(claim_info.object));
    return key_hashes;
}

Journal::AppendResult Journal::append_row(Connection& connection, const NewRow& row) {
    Int64Array key_hashes = get_claimed_key_hashes();
    key_hashes.insert(key_hashes.end(), row.new_key_hashes.begin(), row.new_key_hashes.end());
    const auto [status, log_size] =
        connection
            .select_rows<int64_t, int64_t>(
                sql::append_journal_row,
                {queue_id_, last_row_, row.records, key_hashes, make_key_filter(key_hashes), row.new_key_hashes,
                 row.history_events, history::make_commit_line(row.history_events), count_events(row.history_events),
                 row.failed_records, row.is_durable})
            .at(0);
    const AppendResult append_result{static_cast<AppendStatus>(status), static_cast<uint64_t>(log_size)};
    if (append_result.status == AppendStatus::appended) ++last_row_;
    return append_result;
}

void Journal::write_checkpoint(Connection& connection, int64_t low_watermark) {
    assert(connection.is_in_transaction());
    std::string records = encode_record("floor", low_watermark);
    append_attached_record(records, attached_ids_.get_ids());
    if (cancelled_ids_.size() > 0) append_record(records, "cancelled", encode_ids(cancelled_ids_.get_ids()));
    const auto encode_single_id = [](int64_t entry_id) {
        return encode_run_lengths({static_cast<uint64_t>(entry_id)});
    };
    for (const auto& [entry_id, job_state] : job_states_)
        append_record(records, "progress", encode_single_id(entry_id), job_state);
    for (const auto& [entry_id, claim_info] : claims_)
        append_record(records, "claim", encode_single_id(entry_id), claim_info.session_id, claim_info.is_fence,
                      claim_info.object);
    const Int64Array key_hashes = get_claimed_key_hashes();
    connection.defer_statement(sql::write_checkpoint, {queue_id_, checkpoint_row_, last_row_, key_hashes,
                                                       make_key_filter(key_hashes), records});
    reset_to_checkpoint(last_row_ + 1);
    apply_records(records);
}

}  // namespace ctq::postgres
