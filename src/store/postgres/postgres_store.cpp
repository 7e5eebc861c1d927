#include "store/postgres/postgres_store.hpp"

#include <algorithm>
#include <boost/algorithm/hex.hpp>
#include <ranges>
#include <set>
#include <utility>

#include "history/cancel_order.hpp"
#include "store/postgres/barriers.hpp"
#include "store/postgres/compaction.hpp"
#include "store/postgres/entry_scanner.hpp"
#include "store/postgres/hidden_entries.hpp"
#include "store/postgres/history_tables.hpp"
#include "store/postgres/postgres_consumer.hpp"
#include "store/postgres/postgres_shared_state.hpp"
#include "store/postgres/queue_prefetch.hpp"
#include "store/postgres/session.hpp"
#include "store/postgres/tickets.hpp"
#include "store/postgres/transfer.hpp"
#include "util/lines.hpp"
#include "util/text.hpp"

namespace ctq::postgres {
namespace {

/// Uses its own connection: on a shared one, a query could consume a notification without the descriptor becoming
/// readable.
class NotificationListener final : public QueueWatcher {
public:
    NotificationListener(const std::string& url, Database& database, const StringList& queues)
        : connection_(url),
          database_(database),
          had_schema_(database.has_schema()),
          watched_queues_(queues.begin(), queues.end()) {
        connection_.execute_script("listen ctq");
    }

    int descriptor() const override { return connection_.descriptor(); }

    StringList poll_changed_queues() override {
        StringList queues = poll_schema();
        for (const std::string& payload : connection_.read_notifications()) {
            // ctq sends the queue name in hexadecimal, but any role can send any payload on the channel.
            if (payload.size() % 2 != 0 || payload.find_first_not_of("0123456789abcdef") != std::string::npos) continue;
            std::string queue = boost::algorithm::unhex(payload);
            if (is_watched(queue)) queues.push_back(std::move(queue));
        }
        return queues;
    }

private:
    bool is_watched(const std::string& queue) const {
        return watched_queues_.empty() || watched_queues_.contains(queue);
    }

    /// A restore sends no notification. This throws if the schema was replaced, and returns its queues if it is new.
    StringList poll_schema() {
        const auto now = os::SteadyClock::now();
        if (now < next_schema_poll_at_) return {};
        next_schema_poll_at_ = now + max_poll_interval / 2;
        if (!database_.has_schema()) return {};
        database_.execute(sql::check_generation);
        if (std::exchange(had_schema_, true)) return {};
        StringList queues = database_.list_queues();
        std::erase_if(queues, [this](const std::string& queue) { return !is_watched(queue); });
        return queues;
    }

    Connection connection_;
    Database& database_;
    bool had_schema_;
    os::SteadyClock::time_point next_schema_poll_at_;
    std::set<std::string> watched_queues_;
};

class PostgresStore final : public ForwardTarget {
public:
    PostgresStore(const std::string& url, const StoreOptions& options) : url_(url), database_(url, options) {}

    std::string describe_location() const override { return "the " + database_.location(); }
    PreciseTime get_precise_time() override { return database_.get_precise_time(); }

    StringList list_queues() override { return database_.list_queues(); }

    void inspect_queues(const StringList& queue_names, QueueParts parts,
                        const std::function<void(const std::string&)>& inspect_queue) override {
        constexpr size_t queues_per_snapshot = 64;
        for (const auto page : queue_names | std::views::chunk(queues_per_snapshot)) {
            const PrefetchScope scope(database_, PrefetchMode::read_only);
            if (database_.has_schema()) prefetch_queues(database_, page, parts);
            std::ranges::for_each(page, inspect_queue);
        }
    }

    bool has_queue(const std::string& queue_name) override { return find_queue_id(queue_name) != 0; }

    QueueState get_queue_state(const std::string& queue_name) override {
        const int64_t likely_id = database_.get_likely_queue_id(queue_name);
        if (likely_id == 0) return {};
        const PrefetchScope scope(database_);
        prefetch_ticket_state(database_, likely_id);
        const QueueRow queue = database_.find_queue(queue_name);
        if (queue.id == 0) return {};
        QueueState state{.ticket = find_ticket(database_, queue.id),
                         .paused_until = to_optional_time(queue.paused_until),
                         .nonempty_since = queue.nonempty_since};
        if (!state.ticket) state.ticket = find_worker_ticket(database_, queue.id);
        state.expired_tickets = read_retired_tickets(database_, queue.id).expired_tickets;
        return state;
    }

    std::vector<StateProblem> find_state_problems(const std::string& queue_name) override {
        return find_hidden_entries(database_, queue_name);
    }

    /// A visitor may block on its output, and an open snapshot would keep VACUUM from cleaning any table of the
    /// database. So only the set of chunks is fixed by a snapshot. A chunk that is read later differs only by the
    /// tombstones of entries that have left the queue since.
    uint64_t scan_pending(const std::string& queue_name, const BlockVisitor& visit,
                          const WarningHandler& /*report*/) override {
        if (!database_.has_schema()) return 0;
        Transaction snapshot(database_, Transaction::snapshot);
        const QueueRow queue = database_.find_queue(queue_name);
        std::optional<PrefetchScope> scope(database_);
        database_.prefetch_result(sql::select_sessions);
        database_.prefetch_result(sql::select_unsequenced_chunk_ids, {queue.id});
        const Journal& journal = database_.load_journal(queue.id);
        std::set<int64_t> live_session_ids;
        for (const SessionRow& session : list_sessions(database_, queue.id)) {
            if (session.is_alive) live_session_ids.insert(session.id);
        }
        const Int64Array unsequenced_ids = list_unsequenced_chunks(database_, queue.id, false);
        scope.reset();
        snapshot.commit();

        for (EntryScanner scanner(database_, journal); scanner.read_next_chunk(queue.last_entry_id);) {
            for (ScannedEntry& scanned : scanner.entries())
                scanned.is_running =
                    scanned.is_running &&
                    live_session_ids.contains(journal.claims().at(static_cast<int64_t>(scanned.id)).session_id);
            if (!visit(scanner.entries())) return 0;
        }
        scan_unsequenced_chunks(unsequenced_ids, false, visit);
        return 0;
    }

    void scan_delayed(const std::string& queue_name, const BlockVisitor& visit) override {
        if (!database_.has_schema()) return;
        const int64_t queue_id = find_queue_id(queue_name);
        check_delayed_chunks(database_, queue_name, queue_id);
        scan_unsequenced_chunks(list_unsequenced_chunks(database_, queue_id, true), true, visit);
    }

    Source read_list(const std::string& queue_name, SideList list) override {
        return postgres::read_list(database_, find_queue_id(queue_name), list);
    }
    std::unique_ptr<HistoryStorage> open_history(const std::string& queue_name) override {
        return postgres::open_history(database_, find_queue_id(queue_name));
    }
    std::vector<Barrier> list_barriers() override { return postgres::list_barriers(database_); }
    SharedState& get_shared_state() override { return *shared_state_; }
    std::unique_ptr<QueueWatcher> watch_queues(const StringList& queue_names) override {
        return std::make_unique<NotificationListener>(url_, database_, queue_names);
    }

    bool enqueue(const std::string& queue_name, const EnqueuePayload& payload,
                 std::optional<uint64_t> capacity) override {
        if (!capacity && database_.has_schema() && try_append_small_payload(database_, queue_name, payload))
            return true;
        for (;;) {
            const std::optional<int64_t> max_entry_id =
                capacity ? get_max_entry_id(queue_name, payload.entry_count, *capacity) : INT64_MAX;
            if (!max_entry_id) return false;
            try {
                insert_and_sequence(queue_name, *max_entry_id,
                                    [&](int64_t queue_id) { insert_payload(database_, queue_id, payload); });
                return true;
            } catch (const Error& error) {
                // `ctq.admit_within` has failed because a concurrent producer used some of the capacity. Count again.
                if (!capacity || error.kind() != ErrorKind::contention) throw;
            }
        }
    }

    void update_pending(const std::string& queue_name, const UpdateSelector& select_update) override {
        update_pending_entries(database_, queue_name, select_update,
                               history::encode_history_lengths(*this, queue_name));
    }

    void delete_queue(const std::string& queue_name, const std::function<void()>& check_deletable) override {
        wait_for_expired_sessions(database_, find_queue_id(queue_name));
        database_.update_queue(queue_name, [&](const QueueRow& queue, const QueueLock& lock) {
            check_queue_not_held(database_, lock, queue_name);
            // The row lock waits for the enqueues in progress, and then blocks new ones until the deletion commits.
            database_.defer_statement(sql::set_lock_timeout, {500});
            database_.execute(sql::lock_queue_for_deletion, {queue.id});
            check_deletable();
            database_.notify_watchers(queue.id);
            database_.execute(sql::delete_queue, {queue.id});
        });
    }

    std::unique_ptr<Reservation> reserve_queue(const std::string& queue_name, const Ticket& ticket) override {
        return postgres::reserve_queue(database_, queue_name, ticket);
    }
    void release_ticket(const std::string& queue_name, int64_t ticket, bool remove_entries) override {
        postgres::release_ticket(database_, queue_name, ticket, remove_entries);
    }

    void release_abandoned_locks(const std::string& queue_name) override {
        wait_for_expired_sessions(database_, find_queue_id(queue_name));
        database_.update_queue(queue_name, [&](const QueueRow& /*queue*/, const QueueLock& lock) {
            // Called for its side effect: it deletes a ticket that has ended.
            find_live_ticket(database_, lock);
            update_retired_tickets(database_, lock, &RetiredTickets::clear_expired_tickets);
        });
    }

    uint64_t restore_hidden_entries(const std::string& queue_name) override {
        return postgres::restore_hidden_entries(database_, queue_name);
    }

    void break_dspace_locks(const std::string& /*queue_name*/) override {}

    void rewrite_list(const std::string& queue_name, SideList list, const ListRewriter& rewrite) override {
        database_.update_queue(queue_name, [&](const QueueRow& queue, const QueueLock& /*lock*/) {
            insert_payload(database_, queue.id, postgres::rewrite_list(database_, queue.id, list, rewrite));
            database_.load_journal(queue.id).append_row(database_, {make_failed_list_record()});
        });
        assign_entry_ids(database_, find_queue_id(queue_name));
    }

    void record_events(const std::string& queue_name, std::string_view events) override {
        database_.update_queue(queue_name, [&](const QueueRow& queue, const QueueLock& /*lock*/) {
            append_to_history(database_, queue.id, events);
        });
    }

    void set_pause(const std::string& queue_name, std::optional<Time> paused_until) override {
        if (!has_queue(queue_name)) enqueue(queue_name, {}, std::nullopt);
        database_.execute(sql::update_queue_pause, {find_queue_id(queue_name), paused_until.value_or(Time())});
    }

    void export_queue(const std::string& queue_name, QueueSink& sink) override {
        postgres::export_queue(database_, queue_name, sink);
    }
    std::unique_ptr<ImportTransaction> begin_import() override { return postgres::begin_import(database_); }

    std::unique_ptr<BarrierGuard> acquire_barrier(const BarrierKey& key, const LockHolder& holder) override {
        return postgres::acquire_barrier(database_, key, holder);
    }
    bool release_barrier(const BarrierKey& key) override { return postgres::release_barrier(database_, key); }

    std::unique_ptr<QueueConsumer> make_consumer(const std::string& queue_name, const LockHolder& worker) override {
        return postgres::make_consumer(database_, queue_name, worker);
    }

    std::optional<Duration> get_lease_remaining() override {
        const auto now = os::SteadyClock::now();
        auto oldest_renewal = now;
        for (const auto& [session_id, renewed_at] : database_.session_renewal_times)
            oldest_renewal = std::min(oldest_renewal, renewed_at);
        return std::chrono::floor<Duration>(oldest_renewal + database_.timings().get_command_lease() - now);
    }

    void receive_entries(const std::string& queue_name, const EnqueuePayload& payload,
                         std::span<const EntryProgress> progress, int64_t receipt) override {
        // Progress goes to the journal, which needs the queue's lock. Without it, no worker has to wait.
        if (!progress.empty()) {
            return database_.update_queue(queue_name, [&](const QueueRow& queue, const QueueLock& lock) {
                database_.execute(sql::lock_receipt, {receipt});
                insert_entries_with_progress(database_, lock, payload, progress);
                database_.execute(sql::insert_receipt, {queue.id, receipt});
            });
        }
        insert_and_sequence(queue_name, INT64_MAX, [&](int64_t queue_id) {
            database_.execute(sql::lock_receipt, {receipt});
            insert_payload(database_, queue_id, payload, true);
            database_.execute(sql::insert_receipt, {queue_id, receipt});
        });
    }

    bool has_receipt(int64_t receipt) override {
        if (!database_.has_schema()) return false;
        database_.execute(sql::lock_receipt, {receipt});
        return database_.execute(sql::select_receipt, {receipt}).row_count() > 0;
    }

    void discard_receipt(int64_t receipt) override {
        if (database_.has_schema()) database_.execute(sql::delete_receipt, {receipt});
    }

private:
    int64_t find_queue_id(const std::string& queue_name) { return database_.find_queue(queue_name).id; }

    void scan_unsequenced_chunks(const Int64Array& chunk_ids, bool are_delayed, const BlockVisitor& visit) {
        for_each_chunk(database_, chunk_ids, [&](EntryChunk& chunk) {
            const JobState job_state{.retry_at = chunk.due_at};
            std::vector<ScannedEntry> entries = chunk.parse_entries();
            for (ScannedEntry& scanned : entries) {
                scanned.is_delayed = are_delayed;
                scanned.job_state = are_delayed ? &job_state : nullptr;
            }
            return visit(entries);
        });
    }

    /// Returns the highest entry id that the queue can assign without exceeding `capacity`, or nothing if `entry_count`
    /// more entries would exceed it.
    std::optional<int64_t> get_max_entry_id(const std::string& queue_name, uint64_t entry_count, uint64_t capacity) {
        int64_t last_entry_id = 0;
        uint64_t pending_count = 0;
        if (const int64_t id = find_queue_id(queue_name)) {
            assign_entry_ids(database_, id);
            const Transaction snapshot(database_, Transaction::snapshot);
            last_entry_id = database_.find_queue(queue_name).last_entry_id;
            const Journal& journal = database_.load_journal(id);
            pending_count = static_cast<uint64_t>(
                                database_.select_value(sql::count_sequenced_entries, {id, journal.low_watermark()})) -
                            journal.deleted_count();
        }
        if (pending_count + entry_count > capacity) return std::nullopt;
        return last_entry_id + static_cast<int64_t>(std::min<uint64_t>(capacity - pending_count, INT64_MAX / 2));
    }

    /// Runs `insert_chunks` without the queue's lock, and assigns entry ids in the same message as the commit. Rolls
    /// back and throws `ErrorKind::contention` if the last id would exceed `max_entry_id`.
    void insert_and_sequence(const std::string& queue_name, int64_t max_entry_id,
                             const std::function<void(int64_t queue_id)>& insert_chunks) {
        database_.run_insert_transaction(queue_name, [&](const QueueRow& queue, Transaction& transaction) {
            insert_chunks(queue.id);
            database_.defer_statement(sql::assign_entry_ids_within, {queue.id, max_entry_id});
            transaction.commit();
        });
    }

    std::string url_;
    Database database_;
    std::unique_ptr<SharedState> shared_state_ = open_shared_state(database_);
};

}  // namespace

std::unique_ptr<ForwardTarget> open_store(const std::string& url, const StoreOptions& options) {
    return std::make_unique<PostgresStore>(url, options);
}

}  // namespace ctq::postgres
