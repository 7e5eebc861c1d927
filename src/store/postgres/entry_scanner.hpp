#pragma once

#include <deque>
#include <vector>

#include "store/postgres/entry_chunks.hpp"
#include "store/postgres/journal.hpp"

namespace ctq::postgres {

/// Reads a queue's pending entries in id order, one chunk at a time. It omits the entries that have a tombstone in the
/// chunk or in the journal.
class EntryScanner {
public:
    EntryScanner(Connection& connection, const Journal& journal);

    /// Advances to the next chunk with `first_entry_id <= max_first_id`. Returns false if there is none.
    bool read_next_chunk(int64_t max_first_id);
    /// The current chunk, with new tombstones for the entries that the scan has omitted.
    EntryChunk& chunk() { return chunks_.front(); }
    /// The pending entries of the current chunk. `is_running` is set for claimed ones, even if their session has
    /// expired.
    std::vector<ScannedEntry>& entries() { return entries_; }
    int64_t last_read_id() const { return last_read_id_; }

private:
    void apply_journal();

    Connection& connection_;
    const Journal& journal_;
    /// The chunks of the last read. The front is the current chunk.
    std::deque<EntryChunk> chunks_;
    int64_t last_read_id_;
    std::vector<ScannedEntry> entries_;
};

}  // namespace ctq::postgres
