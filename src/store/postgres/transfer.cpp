#include "store/postgres/transfer.hpp"

#include "history/retention.hpp"
#include "history/segment_loader.hpp"
#include "os/directory.hpp"
#include "queue/history_export.hpp"
#include "store/postgres/compaction.hpp"
#include "store/postgres/entry_scanner.hpp"
#include "store/postgres/history_tables.hpp"
#include "util/lines.hpp"
#include "util/sha256.hpp"

namespace ctq::postgres {
namespace {

/// Inserts entries as chunks that need no `assign_entry_ids`, or as delayed chunks.
class ChunkInserter {
public:
    ChunkInserter(Connection& connection, int64_t queue_id, int64_t last_entry_id)
        : connection_(connection), queue_id_(queue_id), last_entry_id_(last_entry_id) {}

    /// Uses `entry`, `is_delayed` and `enqueued_at`.
    void add_entry(const ScannedEntry& scanned) {
        if (chunk_.is_full() || scanned.is_delayed != is_delayed_ || scanned.enqueued_at != enqueued_at_) flush();
        is_delayed_ = scanned.is_delayed;
        enqueued_at_ = scanned.enqueued_at;
        chunk_.append_line(scanned.entry.line());
        if (!is_delayed_) ++last_entry_id_;
    }

    /// Returns the id of the last entry that is not delayed.
    int64_t last_entry_id() const { return last_entry_id_; }

    void flush_chunks() {
        flush();
        connection_.execute(sql::set_last_entry_id, {queue_id_, last_entry_id_});
    }

private:
    void flush() {
        if (chunk_.line_count == 0) return;
        if (is_delayed_) {
            chunk_.due_at = enqueued_at_;
            insert_chunk(connection_, queue_id_, chunk_);
        } else {
            chunk_.first_entry_id = last_entry_id_ - chunk_.line_count + 1;
            // Without a recorded time, the ticket fields give the entries' ages.
            chunk_.is_forwarded = enqueued_at_ == infinite_future;
            if (!chunk_.is_forwarded) chunk_.enqueued_at = enqueued_at_;
            insert_sequenced_chunk(connection_, queue_id_, chunk_);
        }
        chunk_ = {};
    }

    Connection& connection_;
    int64_t queue_id_;
    int64_t last_entry_id_;
    EntryChunk chunk_;
    bool is_delayed_ = false;
    Time enqueued_at_ = infinite_future;
};

class PostgresImportTransaction final : public ImportTransaction {
public:
    explicit PostgresImportTransaction(Database& database) : database_(database) {}

    void begin_queue(const QueueHeader& header) override {
        if (!transaction_) {
            database_.create_schema();
            transaction_.emplace(database_, Transaction::insert_only);
        }
        queue_id_ = database_.select_value(sql::insert_staged_queue,
                                           {os::make_temporary_name(), header.paused_until.value_or(Time())});
        staged_ids_[header.name] = queue_id_;
        chunk_inserter_.emplace(database_, queue_id_, 0);
        journal_ = Journal(queue_id_);
        insert_history_index(header);
    }

    void add_segment(uint64_t number, const Segment& segment) override {
        if (segment.is_sealed) {
            database_.execute(sql::replace_segment, {queue_id_, number, segment.bytes});
            return;
        }
        // Only the position of the last log's row is ever read.
        const ChainPosition position = head_.value_or(HistoryHead()).position;
        database_.execute(sql::insert_whole_log,
                          {queue_id_, number, segment.bytes, position.event_count, as_bytes(position.digest)});
    }

    void add_entries(std::span<const ScannedEntry> entries) override {
        for (const ScannedEntry& scanned : entries) {
            chunk_inserter_.value().add_entry(scanned);
            if (scanned.is_delayed) continue;
            const int64_t entry_id = chunk_inserter_.value().last_entry_id();
            if (scanned.job_state != nullptr) journal_.set_job_state(entry_id, *scanned.job_state);
            if (scanned.is_attached) journal_.mark_attached(entry_id);
            if (scanned.is_cancelled) journal_.mark_cancelled(entry_id);
        }
    }

    void append_to_list(SideList list, std::string_view bytes) override {
        postgres::append_to_list(database_, queue_id_, list, bytes);
    }

    void end_queue() override {
        chunk_inserter_.value().flush_chunks();
        journal_.write_checkpoint(database_, 0);
        if (has_history_) prepare_history_for_appends();
    }

    void publish_queue(const std::string& queue) override {
        database_.execute(sql::rename_queue, {staged_ids_.at(queue), queue});
        database_.notify_watchers(staged_ids_.at(queue));
        staged_ids_.erase(queue);
    }

    void commit() override {
        for (const auto& [name, queue_id] : staged_ids_) database_.execute(sql::delete_queue, {queue_id});
        if (transaction_) transaction_->commit();
    }

private:
    void insert_history_index(const QueueHeader& header) {
        const HistoryIndex& index = header.history;
        // This store can only hold a head that is in the last segment.
        head_ = index.head && index.head->segment + 1 == index.end ? index.head : std::nullopt;
        has_history_ = index.end > index.first || index.first > HistoryIndex::first_regular || !index.gaps.empty();
        if (!has_history_) return;
        Int64Array gap_starts;
        Int64Array gap_ends;
        for (const Gap& gap : index.gaps) {
            gap_starts.push_back(gap.from.time_since_epoch().count());
            gap_ends.push_back(gap.until.time_since_epoch().count());
        }
        const HistoryHead head = head_.value_or(HistoryHead());
        database_.execute(
            sql::insert_history,
            {queue_id_, index.first, static_cast<int64_t>(index.end) - 1, index.pruned_until, index.pruned_count,
             head.offset, head.position.event_count, head_ ? as_bytes(head.position.digest) : std::string_view(),
             gap_starts, gap_ends, header.pruned_entry_filter});
    }

    /// Converts a history of format 1 or 2, and moves the head behind a last segment that is sealed.
    void prepare_history_for_appends() {
        const auto storage = open_history(database_, queue_id_);
        if (!head_) history::migrate_legacy_segments(*storage);
        bool is_intact = true;
        const HistoryHead end =
            history::SegmentLoader(*storage, [&](const auto& /*problem*/) { is_intact = false; }).find_append_point();
        if (head_ && (end.offset > 0 || !is_intact)) return;
        database_.execute(sql::set_history_head,
                          {queue_id_, end.segment, end.position.event_count, as_bytes(end.position.digest)});
    }

    Database& database_;
    std::optional<Transaction> transaction_;
    /// The queues that are not published, by their final names.
    std::map<std::string, int64_t> staged_ids_;
    // These are for the current queue.
    int64_t queue_id_ = 0;
    std::optional<ChunkInserter> chunk_inserter_;
    Journal journal_{0};
    bool has_history_ = false;
    std::optional<HistoryHead> head_;
};

void export_entries(Database& database, const QueueRow& queue, QueueSink& sink) {
    for (EntryScanner scanner(database, database.load_journal(queue.id)); scanner.read_next_chunk(queue.last_entry_id);)
        sink.add_entries(scanner.entries());
    // A delayed chunk that is due precedes the chunks without a delay, so it is exported as pending.
    const Time now = database.now();
    const auto export_chunk = [&](EntryChunk& chunk) {
        std::vector<ScannedEntry> entries = chunk.parse_entries();
        for (ScannedEntry& scanned : entries) scanned.is_delayed = chunk.due_at > now;
        sink.add_entries(entries);
        return true;
    };
    for_each_chunk(database, read_chunk_ids(database.execute(sql::select_unsequenced_chunk_ids, {queue.id})),
                   export_chunk);
}

}  // namespace

void export_queue(Database& database, const std::string& queue_name, QueueSink& sink) {
    const Transaction snapshot(database, Transaction::snapshot);
    const QueueRow queue = database.find_queue(queue_name);
    if (queue.id == 0) return;
    check_delayed_chunks(database, queue_name, queue.id);
    const auto storage = open_history(database, queue.id);
    HistorySnapshot history_snapshot = take_history_snapshot(*storage);
    advance_snapshot_head(history_snapshot);

    sink.begin_queue({queue_name, to_optional_time(queue.paused_until), history_snapshot.index,
                      history_snapshot.pruned_entry_filter});
    export_segments(queue_name, *storage, history_snapshot, sink);
    for (const SideList list : {SideList::failed, SideList::rejected})
        copy_all(read_list(database, queue.id, list),
                 [&](std::string_view bytes) { sink.append_to_list(list, bytes); });
    export_entries(database, queue, sink);
    sink.end_queue();
}

std::unique_ptr<ImportTransaction> begin_import(Database& database) {
    return std::make_unique<PostgresImportTransaction>(database);
}

void insert_entries_with_progress(Database& database, const QueueLock& lock, const EnqueuePayload& payload,
                                  std::span<const EntryProgress> progress) {
    const int64_t queue_id = lock.queue_id();
    // The row lock keeps producers from assigning the same ids. Entries that are due get theirs first.
    database.execute(sql::lock_entry_ids, {queue_id});
    const int64_t first_id =
        std::get<0>(database.select_rows<int64_t, Time>(sql::assign_entry_ids, {queue_id, true}).at(0)) + 1;
    ChunkInserter chunk_inserter(database, queue_id, first_id - 1);
    payload.write_lines([&](std::string_view lines) {
        while (!lines.empty()) chunk_inserter.add_entry({Entry(consume_token(lines, '\n'))});
    });
    chunk_inserter.flush_chunks();

    Journal& journal = database.load_journal(queue_id);
    for (const EntryProgress& entry_progress : progress) {
        const int64_t entry_id = first_id + static_cast<int64_t>(entry_progress.index);
        journal.set_job_state(entry_id, entry_progress.job_state);
        if (entry_progress.is_attached) journal.mark_attached(entry_id);
    }
    // The checkpoint stores the progress, and makes workers discard what they have cached about these entries.
    compact_queue(database, lock, journal, 0, nullptr);
    database.notify_watchers(queue_id);
}

}  // namespace ctq::postgres
