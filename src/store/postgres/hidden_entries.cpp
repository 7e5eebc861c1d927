#include "store/postgres/hidden_entries.hpp"

#include "coordination/lock_holder.hpp"
#include "store/postgres/compaction.hpp"
#include "store/postgres/tickets.hpp"
#include "util/text.hpp"

namespace ctq::postgres {
namespace {

uint64_t count_hidden_entries(Database& database, const Journal& journal) {
    return static_cast<uint64_t>(
        database.select_value(sql::count_hidden_entries, {journal.queue_id(), journal.low_watermark()}));
}

}  // namespace

std::vector<StateProblem> find_hidden_entries(Database& database, const std::string& queue_name) {
    if (!database.has_schema()) return {};
    const Transaction snapshot(database, Transaction::snapshot);
    const QueueRow queue = database.find_queue(queue_name);
    const Journal& journal = database.load_journal(queue.id);
    const uint64_t hidden_count = count_hidden_entries(database, journal);
    if (hidden_count == 0 && journal.low_watermark() <= queue.last_entry_id) return {};
    return {{fmt::format("a restore under a worker of ctq 2.0.0 has hidden {} from all readers",
                         hidden_count > 0 ? format_entry_count(hidden_count) : "its next entries"),
             fmt::format("ctq release {} --hidden", quote_for_shell(queue_name))}};
}

uint64_t restore_hidden_entries(Database& database, const std::string& queue_name) {
    uint64_t hidden_count = 0;
    database.update_queue(queue_name, [&](const QueueRow& queue, const QueueLock& lock) {
        if (const auto ticket = find_live_ticket(database, lock))
            throw make_queue_held_error(queue_name, *ticket, database.now());
        Journal& journal = database.load_journal(queue.id);
        hidden_count = count_hidden_entries(database, journal);
        // The compaction applies the journal's marks only above the low watermark, so that no stale mark deletes a
        // hidden entry. The entries keep their ids, and so their order.
        compact_queue(database, lock, journal);
        journal.write_checkpoint(database, 0);
        database.notify_watchers(queue.id);
    });
    return hidden_count;
}

}  // namespace ctq::postgres
