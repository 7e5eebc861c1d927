#include "store/postgres/data_migration.hpp"

#include <algorithm>
#include <map>

#include "entry/duplicate_filter.hpp"
#include "store/postgres/entry_chunks.hpp"
#include "store/postgres/journal.hpp"
#include "store/postgres/statements.hpp"
#include "util/bitmap.hpp"
#include "util/record.hpp"

namespace ctq::postgres {
namespace {

/// By entry id: the job state, or nothing if the entry is finished.
using JobStatesById = std::map<int64_t, std::optional<JobState>>;

/// Appends the events in `ctq.notes` to the history and the failed list, and returns the job states in it.
JobStatesById replay_worker_records(Connection& connection, int64_t queue_id) {
    constexpr int done_status = 2;
    JobStatesById job_states;
    for (auto [records] :
         connection.select_rows<std::string_view>("select records from ctq.notes join ctq.sessions on id = "
                                                  "session where queue = $1 order by session, number",
                                                  {queue_id})) {
        while (!records.empty()) {
            RecordReader record(consume_token(records, '\n'));
            if (record.read_text() == "minutes") {
                if (const std::string events = record.read_text(); !events.empty())
                    connection.execute("select ctq.add_to_history($1, $2)", {queue_id, events});
                if (const std::string failed_records = record.read_text(); !failed_records.empty())
                    connection.execute(sql::append_to_list, {queue_id, 0, failed_records});
                continue;
            }
            const bool is_done = record.read_number<int>() == done_status;
            record.read_number<int64_t>();
            const JobState job_state = record.read_job_state();
            for (const auto [begin, end] : parse_run_lengths(record.read_text(), INT64_MAX)) {
                for (uint64_t id = begin; id < end; ++id)
                    job_states[static_cast<int64_t>(id)] = is_done ? std::nullopt : std::optional(job_state);
            }
        }
    }
    return job_states;
}

void migrate_queue(Connection& connection, int64_t queue_id) {
    const JobStatesById job_states = replay_worker_records(connection, queue_id);
    Journal journal(queue_id);
    for (int64_t after_id = 0;;) {
        const auto rows = connection.select_rows<int64_t, std::string_view, std::string_view>(
            R"(select id, line, progress from ctq.entries, (select min(id) as first from ctq.entries where queue = $1 and id > $2) next
               where queue = $1 and id between first and first + $3 - 1 order by id)",
            {queue_id, after_id, EntryChunk::max_lines});
        if (rows.empty()) break;
        EntryChunk chunk{.first_entry_id = std::get<int64_t>(rows.front())};
        for (const auto& [id, line, record] : rows) {
            // The ids in a chunk are consecutive, so each gap is filled with deleted empty lines.
            for (; chunk.first_entry_id + chunk.line_count < id; chunk.append_line(""))
                chunk.mark_deleted(chunk.line_count);
            std::optional<JobState> job_state = record.empty() ? JobState() : RecordReader(record).read_job_state();
            if (const auto match = job_states.find(id); match != job_states.end()) job_state = match->second;
            if (job_state) journal.set_job_state(id, *job_state);
            if (!job_state) chunk.mark_deleted(chunk.line_count);
            chunk.append_line(line);
            after_id = id;
        }
        insert_migrated_chunk(connection, queue_id, chunk);
    }
    journal.write_checkpoint(connection, 0);
}

/// The `start` and `effects` records of a schema 2 journal.
struct StartRecords {
    TaskEffects effects = TaskEffects::make_empty();
    /// By the id of the started entry.
    std::map<uint64_t, uint64_t> last_duplicate_ids;

    void apply_record(RecordReader record) {
        const std::string kind = record.read_text();
        if (kind == "start") {
            const std::vector<Range> ranges = parse_run_lengths(record.read_text(), INT64_MAX);
            const uint64_t last_duplicate_id = record.read_number();
            for (const auto [begin, end] : ranges) {
                for (uint64_t id = begin; id < end; ++id) last_duplicate_ids[id] = last_duplicate_id;
            }
        } else if (kind == "effects") {
            TaskEffects added_effects = TaskEffects::make_empty();
            while (!record.is_at_end()) {
                const std::string task = record.read_text();
                added_effects.set_effects(task, {record.read_flag(), record.read_flag()});
            }
            effects = effects.merge_effects(added_effects);
        }
    }
};

void delete_implicit_duplicates(Connection& connection, int64_t queue_id) {
    Journal journal(queue_id);
    journal.replay_new_rows(connection);
    StartRecords starts;
    for (auto [row_number, is_checkpoint, records] :
         connection.select_rows<int64_t, bool, std::string_view>(sql::select_journal_rows, {queue_id, 0})) {
        while (!records.empty()) starts.apply_record(RecordReader(consume_token(records, '\n')));
    }
    if (starts.last_duplicate_ids.empty()) return;

    // Finished entries pass through the filter too, because they may have duplicates or may supersede another entry.
    DuplicateFilter filter({starts.effects});
    std::vector<uint64_t> last_ids_by_delivery_index;
    TombstoneWriter tombstone_writer(connection);
    const auto migrate_chunk = [&](EntryChunk& chunk) {
        const std::vector<ScannedEntry> entries = chunk.parse_entries();
        const auto decisions = filter.classify_block(entries);
        last_ids_by_delivery_index.resize(filter.delivered_count());
        for (size_t i = 0; i < entries.size(); ++i) {
            const auto id = static_cast<int64_t>(entries[i].id);
            uint64_t& last_id = last_ids_by_delivery_index[decisions[i].delivery_index];
            if (entries[i].id <= last_id && !journal.is_deleted(id) && journal.find_job_state(id) == nullptr)
                chunk.mark_deleted(id - chunk.first_entry_id);
            if (const auto start = starts.last_duplicate_ids.find(entries[i].id);
                start != starts.last_duplicate_ids.end())
                last_id = std::max(last_id, start->second);
        }
        tombstone_writer.add_chunk(chunk);
    };
    for (int64_t after_id = journal.low_watermark();;) {
        std::vector<EntryChunk> chunks = read_sequenced_chunks(connection, queue_id, after_id, INT64_MAX);
        if (chunks.empty()) break;
        std::ranges::for_each(chunks, migrate_chunk);
        after_id = chunks.back().first_entry_id;
    }
    tombstone_writer.flush();
}

}  // namespace

void migrate_version_2_duplicates(Connection& connection) {
    for (const auto& [queue_id] : connection.select_rows<int64_t>("select id from ctq.queues"))
        delete_implicit_duplicates(connection, queue_id);
}

void migrate_version_1_entries(Connection& connection) {
    for (const auto& [queue_id] : connection.select_rows<int64_t>("select id from ctq.queues"))
        migrate_queue(connection, queue_id);
    connection.execute_script(R"(
        update ctq.holds h
        set name = substr(e.line, length(e.line) + 1 - length(decode(split_part(encode(e.line, 'escape'), '|', 4), 'escape'))),
            holder = coalesce(h.holder, s.holder), until = greatest(h.until, s.expires)
        from ctq.sessions s, ctq.entries e where s.id = h.session and e.queue = h.queue and e.id = h.entry;
        delete from ctq.holds where name is null;
        update ctq.holds set lifeline = 0 where lifeline is null;
        alter table ctq.holds drop session, drop queue, drop entry, drop horizon;
        delete from ctq.sessions;
        drop table ctq.entries, ctq.ready, ctq.notes)");
}

}  // namespace ctq::postgres
