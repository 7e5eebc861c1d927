#include "store/files/file_store.hpp"

#include <boost/filesystem/operations.hpp>

#include <algorithm>
#include <cassert>

#include "coordination/lock_holder.hpp"
#include "history/cancel_order.hpp"
#include "os/spool.hpp"
#include "os/system.hpp"
#include "store/files/barrier_log.hpp"
#include "store/files/delayed_entries.hpp"
#include "store/files/disk_reserve.hpp"
#include "store/files/enqueue.hpp"
#include "store/files/file_consumer.hpp"
#include "store/files/file_shared_state.hpp"
#include "store/files/file_watch.hpp"
#include "store/files/history_files.hpp"
#include "store/files/history_writer.hpp"
#include "store/files/pending_update.hpp"
#include "store/files/queue_export.hpp"
#include "store/files/queue_import.hpp"
#include "store/files/recovery.hpp"
#include "store/files/reservation.hpp"
#include "store/files/scan.hpp"
#include "store/files/side_files.hpp"
#include "util/text.hpp"

namespace ctq::files {
namespace {

QueueState read_queue_state(const QueueDirectory& queue) {
    const QueueFileMap file_map = queue.list_files();
    const Journal journal_header = read_journal_header(queue);
    QueueState state{.ticket = journal_header.ticket,
                     .expired_tickets = read_retired_tickets(queue).expired_tickets,
                     .paused_until = read_pause_deadline(queue)};
    if (queue.has_state()) state.mutex_owner = queue.state().get_mutex_owner();
    for (const auto& [file_number, file_info] : file_map) {
        if (file_info.lock == LockKind::dspace)
            state.dspace_locks.push_back({get_lock_file_name(file_number), file_info.locked_since});
        if (file_info.is_inaccessible)
            state.inaccessible_files.push_back(queue.directory().get_child_path(get_queue_file_name(file_number)));
        if (file_info.size > 0) state.nonempty_since = std::min(state.nonempty_since, file_info.modified_at);
    }
    // A live process holds such lock files only under the queue mutex. So they are reported as abandoned only if the
    // mutex is free and a second listing shows them unchanged.
    const auto stale_locks = find_stale_locks(
        file_map, journal_header.ticket && !has_ended(journal_header.ticket->state), journal_header.lock_number);
    if (stale_locks.empty() || (queue.has_state() && queue.state().is_queue_locked())) return state;
    QueueFileMap current_file_map = queue.list_files();
    for (const FileNumber file_number : stale_locks) {
        if (current_file_map[file_number] == file_map.at(file_number) && !journal_header.ticket)
            state.abandoned_locks.push_back(get_lock_file_name(file_number));
    }
    return state;
}

/// Scans the pending entries without any lock, followed by the delayed entries that are due but not yet moved to a
/// queue file. Returns the number of bad lines.
uint64_t scan_pending_entries(const QueueDirectory& queue, const BlockVisitor& visit_block,
                              const WarningHandler& report, bool needs_enqueue_times) {
    const Time now = os::now();
    const auto list_due_files = [&] {
        return read_next_due_time(queue) <= now ? list_delayed_files(queue, now, true) : StringList();
    };
    for (;;) {
        const StringList names = list_due_files();
        os::Spool due_entries;
        // Each due time, by the index of the first line in `due_entries` that has it.
        std::map<uint64_t, Time> due_times;
        const auto collect_entries = [&](std::span<ScannedEntry> block) {
            if (!block.empty()) due_times[due_entries.line_count()] = block.front().enqueued_at;
            for (const ScannedEntry& scanned_entry : block) due_entries.add_line(scanned_entry.entry.line());
            return true;
        };
        for (const std::string& name : names) scan_delayed_file(queue, name, collect_entries);
        QueueSnapshot snapshot = take_snapshot(queue);
        // If another process has moved due entries meanwhile, they could be in both `due_entries` and `snapshot`.
        if (!names.empty() && list_due_files() != names) continue;
        if (needs_enqueue_times) load_enqueue_times(queue, snapshot);

        bool should_continue = true;
        const auto visit_until_stopped = [&](std::span<ScannedEntry> block) {
            return should_continue = should_continue && visit_block(block);
        };
        const uint64_t bad_line_count = scan_and_report(queue, snapshot, visit_until_stopped, report);
        uint64_t line_index = 0;
        due_entries.make_payload().write_lines([&](std::string_view lines) {
            std::vector<ScannedEntry> block;
            while (!lines.empty()) {
                block.push_back({.entry = Entry(consume_token(lines, '\n')),
                                 .enqueued_at = std::prev(due_times.upper_bound(line_index++))->second});
            }
            if (!block.empty()) visit_until_stopped(block);
        });
        return bad_line_count;
    }
}

class FileStore final : public Store {
public:
    FileStore(std::string directory, StoreOptions options)
        : directory_(std::move(directory)), options_(std::move(options)) {}

    std::string describe_location() const override { return directory_; }
    PreciseTime get_precise_time() override {
        return std::chrono::time_point_cast<PreciseTime::duration>(std::chrono::system_clock::now());
    }

    std::vector<std::string> list_queues() override {
        const auto root = os::Directory::open(directory_);
        std::vector<std::string> names = root ? root->list_names() : std::vector<std::string>();
        std::erase_if(names, [&](const std::string& name) { return !is_queue(*root, name); });
        std::ranges::sort(names);
        return names;
    }

    bool has_queue(const std::string& name) override {
        const auto root = os::Directory::open(directory_);
        return root && root->open_subdirectory(name);
    }

    QueueState get_queue_state(const std::string& name) override {
        const auto queue = open_queue(name);
        return queue ? read_queue_state(*queue) : QueueState();
    }

    uint64_t scan_pending(const std::string& name, const BlockVisitor& visit_block,
                          const WarningHandler& report) override {
        const auto queue = open_queue(name);
        return queue ? scan_pending_entries(*queue, visit_block, report, false) : 0;
    }

    uint64_t scan_pending_with_enqueue_times(const std::string& name, const BlockVisitor& visit_block,
                                             const WarningHandler& report) override {
        const auto queue = open_queue(name);
        return queue ? scan_pending_entries(*queue, visit_block, report, true) : 0;
    }

    std::vector<StateProblem> find_state_problems(const std::string& name) override {
        std::vector<StateProblem> problems;
        const auto queue = open_queue(name);
        if (!queue || !queue->has_state()) return problems;
        if (const auto description = queue->state().find_format_problem())
            problems.push_back(
                {*description, fmt::format("to restore it: ctq release {} --stuck", quote_for_shell(name))});
        find_side_file_problems(*queue, problems);
        find_delayed_problems(*queue, problems);
        return problems;
    }

    void scan_delayed(const std::string& name, const BlockVisitor& visit_block) override {
        const auto queue = open_queue(name);
        if (!queue) return;
        for (const std::string& file : list_delayed_files(*queue, now(), false)) {
            if (!scan_delayed_file(*queue, file, visit_block)) return;
        }
    }

    SharedState& get_shared_state() override { return *shared_state_; }

    Source read_list(const std::string& name, SideList list) override {
        const auto queue = open_queue(name);
        return queue ? files::read_list(*queue, list) : make_string_source("");
    }

    std::unique_ptr<HistoryStorage> open_history(const std::string& name) override {
        return files::open_history(open_queue(name), close_last_log);
    }

    std::vector<Barrier> list_barriers() override { return barrier_log_.list_barriers(); }

    std::unique_ptr<QueueWatcher> watch_queues(const std::vector<std::string>& names) override {
        return make_watch(directory_, names);
    }

    std::string get_spool_directory(const std::string& name) override {
        const auto queue = open_queue(name);
        if (queue) return make_fingerprints(queue->list_files()).empty() ? queue->directory().path() : "";
        std::string directory = boost::filesystem::absolute(directory_).string();
        while (!os::Directory::open(directory)) directory = boost::filesystem::path(directory).parent_path().string();
        return directory;
    }

    bool enqueue(const std::string& name, const EnqueuePayload& payload, std::optional<uint64_t> capacity) override {
        if (capacity && payload.entry_count > *capacity) return false;
        const uint64_t max_pending_count = capacity.value_or(UINT64_MAX) - payload.entry_count;
        for (int attempt = 1;; ++attempt) {
            const QueueDirectory queue = open_or_create_queue(name);
            if (capacity && !pending_counters_[name].is_within_limit(queue, max_pending_count)) return false;
            // A writer without contention keeps the mutex during its sync, so no reader sees lines that it may roll
            // back.
            const bool is_contended = queue.state().is_queue_locked();
            QueueMutexGuard queue_mutex = queue.state().lock_queue();
            // The queue may have been deleted while this process waited for the mutex.
            if (!queue.directory().is_at_original_path()) continue;
            const RecoveryResult recovery_result = recover_queue(queue, queue_mutex);
            if (capacity &&
                !pending_counters_[name].is_still_within_limit(recovery_result.file_map, max_pending_count)) {
                // Counting under the mutex blocks other processes, so it is done only after concurrent changes have
                // invalidated three counts.
                if (attempt < 3) continue;
                if (!pending_counters_[name].is_within_limit(queue, max_pending_count)) return false;
            }
            const AppendedRange range = enqueue_payload(queue, queue_mutex, recovery_result, payload, is_contended);
            queue_mutex.release_file();
            sync_appended_range(queue, range);
            return true;
        }
    }

    void update_pending(const std::string& name, const UpdateSelector& decide_update) override {
        update_pending_entries([&] { return open_queue_for_removal(name); }, decide_update,
                               history::encode_history_lengths(*this, name));
    }

    void delete_queue(const std::string& name, const std::function<void()>& check_removable) override {
        const os::Directory root = os::Directory::open_or_create(directory_);
        const os::Directory trash_directory =
            StateDirectory::open_or_create(root, options_.warn).create_subdirectory("deleted");
        {
            const QueueDirectory queue = open_or_create_queue(name);
            const QueueMutexGuard queue_mutex = queue.state().lock_queue();
            if (const auto active_ticket = recover_queue(queue, queue_mutex).ticket)
                throw make_queue_held_error(name, *active_ticket, now());
            // The lock files exclude DSpace, and are deleted with the directory.
            FileLocks locks(queue, queue_mutex);
            locks.try_acquire(0);
            for (const auto& [file_number, file_info] : queue.list_files()) {
                if (locks.try_acquire(file_number)) continue;
                throw_error(ErrorKind::held,
                            "cannot delete queue {}: DSpace holds {}; if no DSpace is using this queue, run: ctq "
                            "release {} --dspace-locks",
                            quote(name), queue.directory().get_child_path(get_lock_file_name(file_number)),
                            quote_for_shell(name));
            }
            check_removable();
            root.rename_file(name, trash_directory, os::make_temporary_name());
            root.sync();
        }
        for (const std::string& deleted_name : trash_directory.list_names()) trash_directory.remove_all(deleted_name);
    }

    std::unique_ptr<Reservation> reserve_queue(const std::string& name, const Ticket& ticket) override {
        return make_reservation(open_or_create_queue(name), ticket);
    }

    void release_ticket(const std::string& name, int64_t ticket, bool remove) override {
        if (const auto queue = open_queue(name); !queue || !queue->has_state())
            check_release(name, ticket, std::nullopt, now());
        release_detached_ticket(open_queue_for_removal(name), ticket, remove);
    }

    void release_abandoned_locks(const std::string& name) override {
        const QueueDirectory queue = open_or_create_queue(name);
        const QueueMutexGuard queue_mutex = queue.state().lock_queue();
        repair_delayed_entries(queue, queue_mutex);
        recover_queue(queue, queue_mutex);
        update_retired_tickets(queue, queue_mutex, &RetiredTickets::clear_expired_tickets);
    }

    void break_dspace_locks(const std::string& name) override {
        const QueueDirectory queue = open_or_create_queue(name);
        const QueueMutexGuard queue_mutex = queue.state().lock_queue();
        for (const auto& [file_number, file_info] : queue.list_files()) {
            if (file_info.lock == LockKind::dspace) clear_stale_writer_lock(queue, queue_mutex, file_number);
        }
        queue.directory().sync();
        recover_queue(queue, queue_mutex);
    }

    void rewrite_list(const std::string& name, SideList list, const ListRewriter& edit_entries) override {
        const QueueDirectory queue = open_queue_for_removal(name);
        recover_dead_worker(queue);
        const MutexGuard list_mutex = lock_list(queue, list);
        HistoryWriter history_writer(queue);
        const auto enqueue_retried = [&](const EnqueuePayload& payload) {
            history_writer.sync();
            if (payload.entry_count == 0) return;
            // For the rejected list, `list_mutex` is the queue mutex, which is not recursive.
            assert(list == SideList::failed);
            const QueueMutexGuard queue_mutex = queue.state().lock_queue();
            enqueue_payload(queue, queue_mutex, recover_queue(queue, queue_mutex), payload);
        };
        rewrite_list_file(
            queue, list_mutex, list, edit_entries,
            [&](std::string_view events) { history_writer.append_events(events); }, enqueue_retried);
    }

    void record_events(const std::string& name, std::string_view events) override {
        const QueueDirectory queue = open_or_create_queue(name);
        recover_dead_worker(queue);
        HistoryWriter history_writer(queue);
        history_writer.append_events(events);
        history_writer.sync();
    }

    void set_pause(const std::string& name, std::optional<Time> until) override {
        const QueueDirectory queue = open_or_create_queue(name);
        const QueueMutexGuard queue_mutex = queue.state().lock_queue();
        write_pause_deadline(queue, queue_mutex, until);
    }

    void export_queue(const std::string& name, QueueSink& sink) override {
        if (auto queue = open_queue(name)) files::export_queue(std::move(*queue), sink);
    }

    std::unique_ptr<ImportTransaction> begin_import() override { return files::begin_import(directory_, options_); }

    std::unique_ptr<BarrierGuard> acquire_barrier(const BarrierKey& key, const LockHolder& holder) override {
        // A worker must not create the directory, which may be missing because its disk is not mounted.
        if (holder.kind != HolderKind::worker) os::Directory::open_or_create(directory_);
        const std::string stored_key = encode_barrier_key(key);
        const std::string_view key_view = stored_key;
        auto result = barrier_log_.acquire_barriers({&key_view, 1}, holder);
        if (!result.conflicts.empty()) throw make_barrier_held_error(result.conflicts.front().barrier, now());
        return std::move(result.guard);
    }

    bool release_barrier(const BarrierKey& key) override {
        return os::Directory::open(directory_) && barrier_log_.release_barrier(encode_barrier_key(key));
    }

    std::unique_ptr<QueueConsumer> make_consumer(const std::string& name, const LockHolder& worker) override {
        return files::make_consumer({directory_, name, worker, options_, barrier_log_});
    }

private:
    std::optional<QueueDirectory> open_queue(const std::string& name) const {
        const auto root = os::Directory::open(directory_);
        return root ? QueueDirectory::open(*root, name, options_) : std::nullopt;
    }

    QueueDirectory open_or_create_queue(const std::string& name) const {
        return QueueDirectory::open_or_create(os::Directory::open_or_create(directory_), name, options_);
    }

    /// Opens a queue for an operation that removes entries, which must be able to record them on a full disk.
    QueueDirectory open_queue_for_removal(const std::string& name) const {
        QueueDirectory queue = open_or_create_queue(name);
        release_drain_reserve_if_needed(queue);
        return queue;
    }

    std::string directory_;
    StoreOptions options_;
    BarrierLog barrier_log_{directory_, options_.warn};
    std::unique_ptr<SharedState> shared_state_ = open_shared_state(directory_, options_.warn);
    std::map<std::string, PendingCounter> pending_counters_;
};

}  // namespace

std::unique_ptr<Store> open_store(std::string directory, StoreOptions options) {
    return std::make_unique<FileStore>(std::move(directory), std::move(options));
}

}  // namespace ctq::files
