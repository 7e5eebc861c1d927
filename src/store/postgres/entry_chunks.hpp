#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ctq/store.hpp"
#include "store/postgres/connection.hpp"

namespace ctq::postgres {

/// A row of `ctq.packs`: up to `max_lines` lines of one enqueue. A chunk is *sequenced* once `assign_entry_ids` has
/// given its lines consecutive entry ids.
struct EntryChunk {
    static constexpr int64_t max_lines = 1000;

    int64_t id = 0;
    /// 0 until the chunk is sequenced.
    int64_t first_entry_id = 0;
    /// Set if the entries were enqueued with a delay.
    std::optional<Time> due_at;
    int64_t line_count = 0;
    std::string lines;
    /// A bitmap in which bit N is set if line N is deleted. Trailing zero bytes are omitted.
    std::string tombstones;
    bool has_new_tombstones = false;
    /// Unset if the chunk is from schema 2 or earlier.
    std::optional<Time> enqueued_at;
    /// True if the entries were in a queue directory before `enqueued_at`.
    bool is_forwarded = false;

    void append_line(std::string_view line);
    bool is_full() const;
    void mark_deleted(int64_t line_index);
    /// Returns true if every line is deleted.
    bool is_empty() const;
    /// Returns the entries that are not deleted. Each id is `first_entry_id` plus the line index. The entries point
    /// into `lines`.
    std::vector<ScannedEntry> parse_entries() const;
};

/// Inserts an unsequenced chunk.
void insert_chunk(Connection& connection, int64_t queue_id, const EntryChunk& chunk);
/// An unset `enqueued_at` is stored as the current time. The caller updates the queue's last entry id.
void insert_sequenced_chunk(Connection& connection, int64_t queue_id, const EntryChunk& chunk);
/// Inserts a sequenced chunk into schema 2.
void insert_migrated_chunk(Connection& connection, int64_t queue_id, const EntryChunk& chunk);
/// Inserts `payload` as unsequenced chunks, and notifies the queue's watchers. Takes no lock.
void insert_payload(Connection& connection, int64_t queue_id, const EnqueuePayload& payload, bool is_forwarded = false);
/// Enqueues `payload` with one statement, outside a transaction. Returns false, and adds nothing, unless it is one
/// chunk without a delay, the queue exists, and no earlier chunk is waiting for its entry ids.
bool try_append_small_payload(Connection& connection, const std::string& queue_name, const EnqueuePayload& payload);
/// Throws `ErrorKind::corruption` if the row of a delayed chunk is missing.
void check_delayed_chunks(Connection& connection, const std::string& queue_name, int64_t queue_id);

struct IdAssignment {
    int64_t last_entry_id = 0;
    /// The due time of the earliest delayed chunk. It may be that of a chunk which this call has sequenced.
    Time next_due_at = infinite_future;
};
/// Sequences the chunks that are due. Must be called outside a transaction: it locks the queue's row, which would block
/// every producer's commit until the transaction ends.
void assign_entry_ids(Connection& connection, int64_t queue_id);
/// Like `assign_entry_ids`, but returns nothing if it would have to wait for the queue's row.
std::optional<IdAssignment> try_assign_entry_ids(Connection& connection, int64_t queue_id);

/// Returns up to 64 chunks with `after_id < first_entry_id <= max_first_id`, in ascending order.
std::vector<EntryChunk> read_sequenced_chunks(Connection& connection, int64_t queue_id, int64_t after_id,
                                              int64_t max_first_id);
void prefetch_sequenced_chunks(Connection& connection, int64_t queue_id, int64_t after_id, int64_t max_first_id);

/// Returns the first column of `rows`.
Int64Array read_chunk_ids(QueryResult rows);
/// Reads the chunks `chunk_ids`, and calls `visit` for each in that order. Stops and returns false if `visit` returns
/// false.
bool for_each_chunk(Connection& connection, const Int64Array& chunk_ids, const std::function<bool(EntryChunk&)>& visit);
/// Prefetches the first chunks that `for_each_chunk` reads.
void prefetch_chunks(Connection& connection, Int64Array chunk_ids);

/// Writes the new tombstones of chunks in batches, and deletes the chunks in which every line is deleted.
class TombstoneWriter {
public:
    explicit TombstoneWriter(Connection& connection) : connection_(connection) {}
    void add_chunk(const EntryChunk& chunk);
    /// Must be called after the last `add_chunk`; the destructor does not flush.
    void flush();

private:
    Connection& connection_;
    Int64Array updated_chunk_ids_;
    ByteaArray tombstone_bitmaps_;
    Int64Array empty_chunk_ids_;
};

}  // namespace ctq::postgres
