#include "store/postgres/queue_prefetch.hpp"

#include "store/postgres/entry_chunks.hpp"
#include "store/postgres/history_tables.hpp"
#include "store/postgres/tickets.hpp"

namespace ctq::postgres {
namespace {

/// Prefetches the statements whose only parameter is the queue's id.
void prefetch_queue_state(Database& database, int64_t queue_id, QueueParts parts) {
    prefetch_history_index(database, queue_id);
    prefetch_list(database, queue_id, SideList::failed);
    if (parts == QueueParts::history) return;
    prefetch_ticket_state(database, queue_id);
    database.prefetch_journal(queue_id);
    database.prefetch_result(sql::select_unsequenced_chunk_ids, {queue_id});
    database.prefetch_result(sql::select_lost_delayed_chunks, {queue_id});
    prefetch_list(database, queue_id, SideList::rejected);
}

/// Prefetches the statements whose parameters come from the results of `prefetch_queue_state`.
void prefetch_queue_contents(Database& database, const QueueRow& queue, QueueParts parts) {
    prefetch_recent_history(database, queue.id);
    if (parts == QueueParts::history) return;
    prefetch_chunks(database, list_unsequenced_chunks(database, queue.id, true));
    prefetch_chunks(database, list_unsequenced_chunks(database, queue.id, false));
    try {
        const int64_t low_watermark = database.load_journal(queue.id).low_watermark();
        // The next replay then finds no row after this snapshot.
        database.prefetch_journal(queue.id);
        database.prefetch_result(sql::count_hidden_entries, {queue.id, low_watermark});
        prefetch_sequenced_chunks(database, queue.id, low_watermark, queue.last_entry_id);
    } catch (const CorruptionError&) {
        // The inspection of this queue replays the journal again, and reports the corruption.
        return;
    }
}

}  // namespace

Int64Array list_unsequenced_chunks(Database& database, int64_t queue_id, bool are_delayed) {
    const Time now = database.now();
    const auto rows = database.select_rows<int64_t, Time>(sql::select_unsequenced_chunk_ids, {queue_id});
    Int64Array chunk_ids;
    for (const auto& [chunk_id, due_at] : rows) {
        if ((due_at > now) == are_delayed) chunk_ids.push_back(chunk_id);
    }
    return chunk_ids;
}

void prefetch_queues(Database& database, std::span<const std::string> queue_names, QueueParts parts) {
    Transaction snapshot(database, Transaction::snapshot);
    for (const std::string& queue_name : queue_names) database.prefetch_result(sql::select_queue, {queue_name});
    std::vector<QueueRow> queues;
    for (const std::string& queue_name : queue_names) {
        if (const QueueRow queue = database.find_queue(queue_name); queue.id != 0) queues.push_back(queue);
    }
    for (const QueueRow& queue : queues) prefetch_queue_state(database, queue.id, parts);
    for (const QueueRow& queue : queues) prefetch_queue_contents(database, queue, parts);
    snapshot.commit();
}

}  // namespace ctq::postgres
