#include "store/postgres/entry_scanner.hpp"

#include <algorithm>

namespace ctq::postgres {

EntryScanner::EntryScanner(Connection& connection, const Journal& journal)
    : connection_(connection), journal_(journal), last_read_id_(journal.low_watermark()) {}

bool EntryScanner::read_next_chunk(int64_t max_first_id) {
    if (!chunks_.empty()) chunks_.pop_front();
    if (chunks_.empty() && last_read_id_ < max_first_id) {
        for (EntryChunk& chunk : read_sequenced_chunks(connection_, journal_.queue_id(), last_read_id_, max_first_id))
            chunks_.push_back(std::move(chunk));
    }
    if (chunks_.empty()) {
        last_read_id_ = std::max(last_read_id_, max_first_id);
        return false;
    }
    last_read_id_ = chunk().first_entry_id + chunk().line_count - 1;
    entries_ = chunk().parse_entries();
    apply_journal();
    return true;
}

void EntryScanner::apply_journal() {
    size_t retained_count = 0;
    for (ScannedEntry& scanned : entries_) {
        const auto id = static_cast<int64_t>(scanned.id);
        if (journal_.is_deleted(id)) {
            chunk().mark_deleted(id - chunk().first_entry_id);
            continue;
        }
        scanned.job_state = journal_.find_job_state(id);
        scanned.is_running = scanned.job_state != nullptr && journal_.claims().contains(id);
        scanned.is_attached = journal_.is_attached(id);
        scanned.is_cancelled = journal_.is_cancelled(id);
        entries_[retained_count++] = scanned;
    }
    entries_.resize(retained_count);
}

}  // namespace ctq::postgres
