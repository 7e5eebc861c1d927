#include "store/postgres/history_tables.hpp"

#include "history/event_log.hpp"
#include "history/retention.hpp"
#include "history/segment_loader.hpp"
#include "util/lines.hpp"
#include "util/sha256.hpp"

namespace ctq::postgres {
namespace {

constexpr size_t max_segment_bytes = INT32_MAX - 1;

class PostgresHistoryStorage final : public HistoryStorage {
public:
    PostgresHistoryStorage(Connection& connection, int64_t queue_id) : connection_(connection), queue_id_(queue_id) {}

    HistoryIndex load_index() override {
        HistoryIndex index;
        if (queue_id_ == 0) return index;
        const PrefetchScope scope(connection_);
        prefetch_history_index(connection_, queue_id_);
        for (const auto& [first_segment, last_segment, pruned_until, pruned_count, head_offset, head_count,
                          head_digest] :
             connection_.select_rows<int64_t, int64_t, Time, int64_t, int64_t, int64_t, std::string_view>(
                 sql::select_segment_range, {queue_id_})) {
            index = {.first = static_cast<uint64_t>(first_segment),
                     .end = static_cast<uint64_t>(last_segment) + 1,
                     .pruned_count = static_cast<uint64_t>(pruned_count),
                     .pruned_until = pruned_until};
            if (const auto digest = parse_digest(head_digest))
                index.head = {
                    index.end - 1, static_cast<uint64_t>(head_offset), {static_cast<uint64_t>(head_count), *digest}};
            for (const auto& [from, until] : connection_.select_rows<Time, Time>(sql::select_history_gaps, {queue_id_}))
                index.gaps.push_back({from, until});
            for (const auto& [segment_number] :
                 connection_.select_rows<int64_t>(sql::select_unsealed_logs, {queue_id_}))
                index.unsealed.push_back(static_cast<uint64_t>(segment_number));
        }
        end_segment_ = index.end;
        return index;
    }

    uint64_t get_size_bytes() override {
        return queue_id_ == 0 ? 0
                              : static_cast<uint64_t>(connection_.select_value(sql::select_history_size, {queue_id_}));
    }

    std::optional<Segment> read_segment(uint64_t segment_number, size_t max_bytes) override {
        if (queue_id_ == 0) return std::nullopt;
        const auto rows = connection_.select_rows<int64_t, std::string_view>(
            sql::select_segment, {queue_id_, segment_number, std::min(max_bytes, max_segment_bytes)});
        if (rows.empty()) {
            // The caller reads the index again to tell pruning from loss, and must not get the prefetched one.
            if (segment_number + 1 < end_segment_) connection_.discard_prefetched_results();
            return std::nullopt;
        }
        Segment segment;
        for (const auto& [end_offset, bytes] : rows) {
            // `select_segment` returns -1 as the offset of a sealed segment.
            segment.is_sealed = end_offset < 0;
            segment.bytes += bytes;
        }
        return segment;
    }

    void close_log(uint64_t segment_number) override {
        connection_.execute(sql::close_log, {queue_id_, segment_number});
    }
    void replace_segment(uint64_t segment_number, std::string_view sealed_segment) override {
        Transaction transaction(connection_, Transaction::non_blocking);
        connection_.defer_statement(sql::check_generation);
        connection_.defer_statement(sql::replace_segment, {queue_id_, segment_number, sealed_segment});
        transaction.commit();
    }
    void prune_segments(uint64_t first_segment, uint64_t pruned_count, Time pruned_until,
                        std::string_view entry_filter) override {
        connection_.execute(sql::prune_segments, {queue_id_, first_segment, pruned_until, pruned_count, entry_filter});
    }
    std::string read_pruned_entry_filter() override {
        if (queue_id_ == 0) return "";
        const auto rows = connection_.select_rows<std::string_view>(sql::select_pruned_entry_filter, {queue_id_});
        return rows.empty() ? "" : std::string(std::get<0>(rows.at(0)));
    }

private:
    Connection& connection_;
    int64_t queue_id_;
    /// As of the last `load_index`.
    uint64_t end_segment_ = 0;
};

}  // namespace

void prefetch_history_index(Connection& connection, int64_t queue_id) {
    for (const char* statement : {sql::select_segment_range, sql::select_history_gaps, sql::select_unsealed_logs})
        connection.prefetch_result(statement, {queue_id});
}

void prefetch_recent_history(Connection& connection, int64_t queue_id) {
    const HistoryIndex index = PostgresHistoryStorage(connection, queue_id).load_index();
    connection.prefetch_result(sql::select_history_size, {queue_id});
    if (index.end > index.first)
        connection.prefetch_result(sql::select_segment, {queue_id, index.end - 1, max_segment_bytes});
    if (index.end > index.first + 1)
        connection.prefetch_result(sql::select_segment,
                                   {queue_id, index.end - 2, history::SegmentLoader::metadata_prefix_bytes});
}

void prefetch_list(Connection& connection, int64_t queue_id, SideList list) {
    connection.prefetch_result(sql::select_list_records, {queue_id, static_cast<int>(list), 0});
}

Source read_list(Database& database, int64_t queue_id, SideList list, uint64_t offset) {
    auto list_bytes = std::make_shared<std::string>();
    if (queue_id == 0) return make_string_source("");
    for (const auto& [end_offset, records] : database.select_rows<int64_t, std::string_view>(
             sql::select_list_records, {queue_id, static_cast<int>(list), offset})) {
        const uint64_t expected_size = static_cast<uint64_t>(end_offset) - offset;
        *list_bytes +=
            records.substr(records.size() - std::min<uint64_t>(records.size(), expected_size - list_bytes->size()));
        // Lost bytes become an invalid line of the same length, which readers report as a corrupt record.
        const bool is_damaged = list_bytes->size() < expected_size || records.ends_with('\0');
        list_bytes->resize(expected_size, '?');
        if (is_damaged) list_bytes->back() = '\n';
    }
    return [list_bytes, source = make_string_source(*list_bytes)](std::span<char> buffer) { return source(buffer); };
}

EnqueuePayload rewrite_list(Database& database, int64_t queue_id, SideList list, const ListRewriter& rewrite) {
    std::string retained_records;
    EnqueuePayload payload = rewrite(
        read_list(database, queue_id, list), [&](std::string_view bytes) { retained_records += bytes; },
        [&](std::string_view events) { append_to_history(database, queue_id, events); });
    database.defer_statement(sql::delete_list_records, {queue_id, static_cast<int>(list)});
    append_to_list(database, queue_id, list, retained_records);
    return payload;
}

void append_to_list(Database& database, int64_t queue_id, SideList list, std::string_view records) {
    copy_all(make_string_source(records), [&](std::string_view chunk) {
        database.defer_statement(sql::append_to_list, {queue_id, static_cast<int>(list), chunk});
    });
}

void append_to_history(Database& database, int64_t queue_id, std::string_view events) {
    if (events.empty()) return;
    const int64_t log_size = database.select_value(
        sql::append_to_history, {queue_id, events, history::make_commit_line(events), count_events(events)});
    const bool is_full = std::cmp_greater_equal(log_size, HistoryStorage::max_log_bytes);
    database.defer_statement(sql::save_history_head, {queue_id, is_full});
    if (!is_full) return;
    database.queues_to_seal.insert(queue_id);
}

void seal_history(Database& database) {
    for (const int64_t queue_id : std::exchange(database.queues_to_seal, {})) {
        PostgresHistoryStorage storage(database, queue_id);
        try {
            database.execute(sql::close_full_log, {queue_id, HistoryStorage::max_log_bytes});
            history::seal_closed_logs(storage);
        } catch (const Error& error) {
            // Contention means that another process is sealing the same log.
            if (error.kind() != ErrorKind::contention) throw;
        }
    }
}

void migrate_histories(Connection& connection) {
    for (const auto& [queue_id] : connection.select_rows<int64_t>(sql::select_unmigrated_histories)) {
        PostgresHistoryStorage storage(connection, queue_id);
        history::migrate_legacy_segments(storage);
        const HistoryHead head = history::SegmentLoader(storage, nullptr).find_append_point();
        connection.execute(sql::set_history_head,
                           {queue_id, head.segment, head.position.event_count, as_bytes(head.position.digest)});
    }
}

std::unique_ptr<HistoryStorage> open_history(Database& database, int64_t queue_id) {
    return std::make_unique<PostgresHistoryStorage>(database, queue_id);
}

}  // namespace ctq::postgres
