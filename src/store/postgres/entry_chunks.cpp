#include "store/postgres/entry_chunks.hpp"

#include <algorithm>
#include <bit>
#include <cassert>
#include <ranges>
#include <utility>

#include "history/compression.hpp"
#include "store/postgres/corruption.hpp"
#include "store/postgres/statements.hpp"
#include "util/text.hpp"

namespace ctq::postgres {
namespace {

constexpr size_t max_chunk_bytes = size_t{256} * 1024;
constexpr size_t min_compressed_bytes = 1024;
constexpr size_t chunks_per_read = 64;
constexpr size_t chunks_per_write = 64;

/// Throws `CorruptionError` unless `chunk` has exactly `line_count` whole lines. No valid entry contains a zero byte.
void verify_lines(const EntryChunk& chunk) {
    const std::string_view lines = chunk.lines;
    if (lines.contains('\0')) throw CorruptionError("its lines contain zero bytes");
    const auto found_count = std::ranges::count(lines, '\n');
    if (found_count != chunk.line_count)
        throw CorruptionError(fmt::format("expected {} whole lines, found {}", chunk.line_count, found_count));
    if (!lines.ends_with('\n')) throw CorruptionError("it ends with a partial line");
}

std::vector<EntryChunk> parse_chunk_rows(Connection& connection, QueryResult query_result) {
    std::vector<EntryChunk> chunks;
    for (const auto& [id, queue_id, first_entry_id, due_at, line_count, is_compressed, lines, tombstones, enqueued_at,
                      is_forwarded] :
         Rows<int64_t, int64_t, int64_t, Time, int64_t, bool, std::string_view, std::string_view, Time, bool>(
             std::move(query_result))) {
        EntryChunk& chunk =
            chunks.emplace_back(EntryChunk{id, first_entry_id, to_optional_time(due_at), line_count,
                                           std::string(is_compressed ? "" : lines), std::string(tombstones)});
        chunk.enqueued_at = to_optional_time(enqueued_at);
        chunk.is_forwarded = is_forwarded;
        try {
            if (is_compressed) history::decompress_frame(lines, chunk.lines);
            verify_lines(chunk);
        } catch (const CorruptionError& error) {
            throw error.add_location(describe_row_location(connection, "ctq.packs", queue_id, id));
        }
    }
    return chunks;
}

/// Returns "" if `lines` is too short to be worth compressing.
std::string compress_lines(std::string_view lines) {
    std::string compressed;
    if (lines.size() >= min_compressed_bytes) history::append_compressed(compressed, lines);
    return compressed;
}

}  // namespace

void insert_chunk(Connection& connection, int64_t queue_id, const EntryChunk& chunk) {
    const std::string compressed = compress_lines(chunk.lines);
    connection.defer_statement(sql::insert_chunk,
                               {queue_id, chunk.due_at.value_or(Time()), chunk.line_count, !compressed.empty(),
                                compressed.empty() ? chunk.lines : compressed, chunk.is_forwarded});
}

void insert_sequenced_chunk(Connection& connection, int64_t queue_id, const EntryChunk& chunk) {
    const std::string compressed = compress_lines(chunk.lines);
    connection.defer_statement(
        sql::insert_sequenced_chunk,
        {queue_id, chunk.first_entry_id, chunk.line_count, !compressed.empty(),
         compressed.empty() ? chunk.lines : compressed, chunk.enqueued_at.value_or(Time()), chunk.is_forwarded});
}

bool EntryChunk::is_full() const {
    return line_count >= max_lines || lines.size() >= max_chunk_bytes;
}

void EntryChunk::append_line(std::string_view line) {
    lines.append(line).push_back('\n');
    ++line_count;
}

void EntryChunk::mark_deleted(int64_t line_index) {
    const auto byte_index = static_cast<size_t>(line_index / 8);
    if (byte_index >= tombstones.size()) tombstones.resize(byte_index + 1);
    tombstones[byte_index] = static_cast<char>(tombstones[byte_index] | 1 << line_index % 8);
    has_new_tombstones = true;
}

bool EntryChunk::is_empty() const {
    int64_t deleted_count = 0;
    for (const char byte : tombstones) deleted_count += std::popcount(static_cast<unsigned char>(byte));
    return deleted_count == line_count;
}

std::vector<ScannedEntry> EntryChunk::parse_entries() const {
    std::vector<ScannedEntry> live_entries;
    live_entries.reserve(static_cast<size_t>(line_count));
    const Time joined_at = due_at.value_or(enqueued_at.value_or(infinite_future));
    size_t line_index = 0;
    for (std::string_view remaining_lines = lines; !remaining_lines.empty(); ++line_index) {
        const std::string_view line = consume_token(remaining_lines, '\n');
        const bool is_deleted =
            line_index / 8 < tombstones.size() && (tombstones[line_index / 8] >> line_index % 8 & 1) != 0;
        if (is_deleted) continue;
        live_entries.push_back({Entry(line), static_cast<uint64_t>(first_entry_id) + line_index});
        ScannedEntry& scanned = live_entries.back();
        // DSpace records the time of its enqueue only in the ticket field.
        scanned.enqueued_at =
            is_forwarded ? std::min(joined_at, scanned.entry.get_submit_time().value_or(joined_at)) : joined_at;
    }
    return live_entries;
}

void insert_migrated_chunk(Connection& connection, int64_t queue_id, const EntryChunk& chunk) {
    const std::string compressed = compress_lines(chunk.lines);
    connection.execute(sql::insert_migrated_chunk,
                       {queue_id, chunk.first_entry_id, chunk.line_count, !compressed.empty(),
                        compressed.empty() ? chunk.lines : compressed, chunk.tombstones});
}

void insert_payload(Connection& connection, int64_t queue_id, const EnqueuePayload& payload, bool is_forwarded) {
    if (payload.entry_count == 0) return;
    EntryChunk chunk{.due_at = payload.due_at, .is_forwarded = is_forwarded};
    payload.write_lines([&](std::string_view lines) {
        while (!lines.empty()) {
            chunk.append_line(consume_token(lines, '\n'));
            if (!chunk.is_full()) continue;
            insert_chunk(connection, queue_id, chunk);
            chunk.line_count = 0;
            chunk.lines.clear();
        }
    });
    if (chunk.line_count > 0) insert_chunk(connection, queue_id, chunk);
    connection.defer_statement(sql::notify_watchers, {queue_id});
}

bool try_append_small_payload(Connection& connection, const std::string& queue_name, const EnqueuePayload& payload) {
    if (payload.entry_count == 0 || payload.entry_count > EntryChunk::max_lines || payload.due_at) return false;
    std::string lines;
    payload.write_lines([&](std::string_view new_lines) {
        if (lines.size() <= max_chunk_bytes) lines += new_lines;
    });
    if (lines.size() > max_chunk_bytes) return false;
    const std::string compressed = compress_lines(lines);
    const QueryResult result = connection.execute(
        sql::append_chunk_to_queue,
        {queue_name, payload.entry_count, !compressed.empty(), compressed.empty() ? lines : compressed});
    return result.row_count() > 0;
}

void check_delayed_chunks(Connection& connection, const std::string& queue_name, int64_t queue_id) {
    const auto lost_chunks = connection.select_rows<int64_t, int64_t>(sql::select_lost_delayed_chunks, {queue_id});
    if (lost_chunks.empty()) return;
    uint64_t entry_count = 0;
    for (const auto& [chunk_id, line_count] : lost_chunks) entry_count += static_cast<uint64_t>(line_count);
    throw_error(
        ErrorKind::corruption,
        "queue {} has lost delayed entries: ctq.packs lacks {} with {}, starting at id {}; enqueue them again, "
        "and then run the SQL: delete from ctq.delayed_packs where queue = {} and id not in (select id from ctq.packs)",
        quote(queue_name), format_count(lost_chunks.size(), "row", "rows"), format_entry_count(entry_count),
        std::get<0>(lost_chunks.front()), queue_id);
}

void assign_entry_ids(Connection& connection, int64_t queue_id) {
    assert(!connection.is_in_transaction());
    connection.execute(sql::assign_entry_ids, {queue_id, true});
}

std::optional<IdAssignment> try_assign_entry_ids(Connection& connection, int64_t queue_id) {
    assert(!connection.is_in_transaction());
    const auto [last_entry_id, next_due_at] =
        connection.select_rows<int64_t, Time>(sql::assign_entry_ids, {queue_id, false}).at(0);
    if (last_entry_id < 0) return std::nullopt;
    return IdAssignment{last_entry_id, to_optional_time(next_due_at).value_or(infinite_future)};
}

std::vector<EntryChunk> read_sequenced_chunks(Connection& connection, int64_t queue_id, int64_t after_id,
                                              int64_t max_first_id) {
    return parse_chunk_rows(connection, connection.execute(sql::select_sequenced_chunks,
                                                           {queue_id, after_id, max_first_id, chunks_per_read}));
}

void prefetch_sequenced_chunks(Connection& connection, int64_t queue_id, int64_t after_id, int64_t max_first_id) {
    connection.prefetch_result(sql::select_sequenced_chunks, {queue_id, after_id, max_first_id, chunks_per_read});
}

Int64Array read_chunk_ids(QueryResult rows) {
    return Rows<int64_t>(std::move(rows)) | std::views::elements<0> | std::ranges::to<Int64Array>();
}

void prefetch_chunks(Connection& connection, Int64Array chunk_ids) {
    chunk_ids.resize(std::min(chunk_ids.size(), chunks_per_read));
    if (!chunk_ids.empty()) connection.prefetch_result(sql::select_chunks_by_id, {chunk_ids});
}

bool for_each_chunk(Connection& connection, const Int64Array& chunk_ids,
                    const std::function<bool(EntryChunk&)>& visit) {
    for (const auto page : chunk_ids | std::views::chunk(chunks_per_read)) {
        // As the loop's range, this expression would leak its parameter under GCC 16 if it throws.
        auto chunks = parse_chunk_rows(
            connection, connection.execute(sql::select_chunks_by_id, {Int64Array(page.begin(), page.end())}));
        for (EntryChunk& chunk : chunks) {
            if (!visit(chunk)) return false;
        }
    }
    return true;
}

void TombstoneWriter::add_chunk(const EntryChunk& chunk) {
    if (chunk.is_empty()) {
        empty_chunk_ids_.push_back(chunk.id);
    } else if (chunk.has_new_tombstones) {
        updated_chunk_ids_.push_back(chunk.id);
        tombstone_bitmaps_.push_back(chunk.tombstones);
    }
    if (empty_chunk_ids_.size() + updated_chunk_ids_.size() >= chunks_per_write) flush();
}

void TombstoneWriter::flush() {
    if (!empty_chunk_ids_.empty())
        connection_.defer_statement(sql::delete_chunks, {std::exchange(empty_chunk_ids_, {})});
    if (!updated_chunk_ids_.empty())
        connection_.defer_statement(sql::update_tombstones,
                                    {std::exchange(updated_chunk_ids_, {}), std::exchange(tombstone_bitmaps_, {})});
}

}  // namespace ctq::postgres
