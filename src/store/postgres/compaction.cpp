#include "store/postgres/compaction.hpp"

#include <algorithm>
#include <cassert>

#include "coordination/lock_holder.hpp"
#include "history/audit_event_writer.hpp"
#include "os/spool.hpp"
#include "store/postgres/entry_scanner.hpp"
#include "store/postgres/history_tables.hpp"
#include "store/postgres/session.hpp"
#include "store/postgres/tickets.hpp"

namespace ctq::postgres {

void compact_queue(Database& database, [[maybe_unused]] const QueueLock& lock, Journal& journal, int64_t min_last_id,
                   const BlockVisitor& visit) {
    assert(lock.queue_id() == journal.queue_id());
    EntryScanner scanner(database, journal);
    TombstoneWriter tombstone_writer(database);
    std::optional<int64_t> low_watermark;
    // The checkpoint drops the journal's tombstones, so the scan must reach every deleted entry.
    const int64_t last_id = std::max(min_last_id, journal.max_deleted_id());
    while (scanner.read_next_chunk(last_id)) {
        EntryChunk& chunk = scanner.chunk();
        if (visit) visit(scanner.entries());
        for (const ScannedEntry& scanned : scanner.entries()) {
            if (!scanned.is_delivered) continue;
            chunk.mark_deleted(static_cast<int64_t>(scanned.id) - chunk.first_entry_id);
            journal.mark_deleted(static_cast<int64_t>(scanned.id));
        }
        tombstone_writer.add_chunk(chunk);
        if (!low_watermark && !chunk.is_empty()) low_watermark = chunk.first_entry_id - 1;
    }
    tombstone_writer.flush();
    journal.write_checkpoint(database, low_watermark.value_or(scanner.last_read_id()));
}

void update_pending_entries(Database& database, const std::string& queue, const UpdateSelector& select_update,
                            const std::string& history_lengths) {
    prepare_exclusive_read(database, queue);
    database.update_queue(queue, [&](const QueueRow& queue_row, const QueueLock& lock) {
        if (const auto ticket = find_live_ticket(database, lock))
            throw make_queue_held_error(queue, *ticket, database.now());
        AuditEventWriter cancel_events({Outcome::cancelled, database.now()}, [&](std::string_view events) {
            append_to_history(database, queue_row.id, events);
        });
        cancel_events.track_order(database.options().effects, history_lengths);

        // `ctq.admit` skips locked rows, so these chunks cannot receive entry ids during this transaction. A chunk that
        // received them just before is visited by the compaction below, which reads `last_entry_id` again.
        TombstoneWriter tombstone_writer(database);
        os::Spool due_entries;
        const Int64Array delayed_chunk_ids = read_chunk_ids(database.execute(sql::lock_delayed_chunks, {queue_row.id}));
        for_each_chunk(database, delayed_chunk_ids, [&](EntryChunk& chunk) {
            const JobState job_state{.retry_at = chunk.due_at};
            for (ScannedEntry& scanned : chunk.parse_entries()) {
                scanned.is_delayed = true;
                scanned.job_state = &job_state;
                const PendingUpdate update = select_update(scanned);
                if (update == PendingUpdate::cancel) {
                    cancel_events.record_action(scanned);
                } else if (update == PendingUpdate::make_due) {
                    due_entries.add_line(scanned.entry.line());
                } else {
                    continue;
                }
                // `first_entry_id` is 0 in a delayed chunk, so the id equals the line index.
                chunk.mark_deleted(static_cast<int64_t>(scanned.id));
            }
            tombstone_writer.add_chunk(chunk);
            return true;
        });
        tombstone_writer.flush();
        insert_payload(database, queue_row.id, due_entries.make_payload());

        Journal& journal = database.load_journal(queue_row.id);
        compact_queue(database, lock, journal, database.find_queue(queue).last_entry_id,
                      [&](std::span<ScannedEntry> block) {
                          for (ScannedEntry& scanned : block) {
                              const PendingUpdate update = select_update(scanned);
                              scanned.is_delivered = update == PendingUpdate::cancel;
                              if (scanned.is_delivered) {
                                  cancel_events.record_action(scanned);
                              } else {
                                  cancel_events.add_retained(scanned);
                              }
                              if (update == PendingUpdate::cancel_after_run) {
                                  cancel_events.add_running(scanned.entry);
                                  journal.mark_cancelled(static_cast<int64_t>(scanned.id));
                              }
                              if (update != PendingUpdate::make_due) continue;
                              JobState job_state = *scanned.job_state;
                              job_state.retry_at.reset();
                              journal.set_job_state(static_cast<int64_t>(scanned.id), job_state);
                          }
                          return true;
                      });
        cancel_events.flush();
        database.notify_watchers(queue_row.id);
    });
}

}  // namespace ctq::postgres
