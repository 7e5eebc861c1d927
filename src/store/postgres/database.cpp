#include "store/postgres/database.hpp"

#include "os/process.hpp"
#include "store/postgres/history_tables.hpp"
#include "store/postgres/schema.hpp"

namespace ctq::postgres {
namespace {

QueueRow parse_queue_row(QueryResult query_result) {
    const Rows<int64_t, int64_t, Time, Time> rows(std::move(query_result));
    if (rows.empty()) return {};
    const auto& [id, last_entry_id, nonempty_since, paused_until] = rows.front();
    return {id, last_entry_id, nonempty_since, paused_until};
}

}  // namespace

Database::Database(const std::string& url, StoreOptions options)
    : Connection(url, options.warn), options_(std::move(options)) {
    const PrefetchScope scope(*this);
    prefetch_result(sql::select_current_time);
    prefetch_schema_info(*this);
    synchronize_clock();
    find_schema(false);
}

bool Database::find_schema(bool create_if_missing) {
    has_schema_ = prepare_schema(*this, create_if_missing);
    schema_found_at_ = os::SteadyClock::now();
    return has_schema_;
}

void Database::synchronize_clock() {
    server_time_ = select_value<Time>(sql::select_current_time);
    server_time_read_at_ = os::SteadyClock::now();
}

StringList Database::list_queues() {
    StringList queue_names;
    if (!has_schema()) return queue_names;
    for (const auto& [queue_name] : select_rows<std::string_view>(sql::select_queue_names))
        queue_names.emplace_back(queue_name);
    return queue_names;
}

QueueRow Database::find_queue(const std::string& queue_name) {
    const QueueRow queue = has_schema() ? parse_queue_row(execute(sql::select_queue, {queue_name})) : QueueRow();
    last_found_queue_ = {queue_name, queue.id};
    return queue;
}

int64_t Database::get_likely_queue_id(const std::string& queue_name) {
    return last_found_queue_.first == queue_name && last_found_queue_.second != 0 ? last_found_queue_.second
                                                                                  : find_queue(queue_name).id;
}

void Database::run_insert_transaction(const std::string& queue_name,
                                      const std::function<void(const QueueRow&, Transaction&)>& operation) {
    create_schema();
    // The queue is created between two transactions, so that other producers never wait for a long insert.
    for (;; execute(sql::insert_queue, {queue_name})) {
        Transaction transaction(*this, Transaction::insert_only);
        const QueueRow queue = parse_queue_row(execute(sql::lock_queue_for_key_share, {queue_name}));
        if (queue.id != 0) return operation(queue, transaction);
    }
}

void Database::run_locking_transaction(const std::string& queue_name, const LockedOperation& operation,
                                       const Prefetcher& prefetch_reads) {
    create_schema();
    for (;; execute(sql::insert_queue, {queue_name})) {
        const int64_t queue_id = get_likely_queue_id(queue_name);
        if (queue_id == 0) continue;
        Transaction transaction(*this);
        const PrefetchScope scope(*this);
        // A deletion takes the advisory lock before the row lock, so the same order here prevents a deadlock.
        const QueueLock lock = QueueLock::acquire(*this, queue_id);
        prefetch_result(sql::lock_queue_for_key_share, {queue_name});
        if (prefetch_reads) prefetch_reads(queue_id);
        const QueueRow queue = parse_queue_row(execute(sql::lock_queue_for_key_share, {queue_name}));
        // The queue may have been deleted, or deleted and created again, since its id was read.
        last_found_queue_ = {queue_name, queue.id};
        if (queue.id != queue_id) continue;
        operation(queue, lock);
        transaction.commit();
        return;
    }
}

void Database::update_queue(const std::string& queue_name, const LockedOperation& operation,
                            const Prefetcher& prefetch_reads) {
    try {
        run_locking_transaction(queue_name, operation, prefetch_reads);
    } catch (...) {
        // The cached journals may include rows that have been rolled back.
        journals_.clear();
        throw;
    }
    seal_history(*this);
}

void Database::prefetch_journal(int64_t queue_id) {
    journals_.try_emplace(queue_id, queue_id).first->second.prefetch_new_rows(*this);
}

Journal& Database::load_journal(int64_t queue_id) {
    Journal& journal = journals_.try_emplace(queue_id, queue_id).first->second;
    try {
        journal.replay_new_rows(*this);
    } catch (const CorruptionError&) {
        // Part of the corrupt row may have been applied.
        journal = Journal(queue_id);
        throw;
    }
    return journal;
}

int64_t Database::acquire_liveness_lock() {
    const auto lock_id = static_cast<int64_t>(os::generate_random_number() >> 11);
    defer_statement(sql::acquire_liveness_lock, {lock_id});
    return lock_id;
}

int Database::get_keep_alive_descriptor() {
    if (keep_alive_pipe_) return keep_alive_pipe_.descriptor();
    // The helper process `ctq-keeper` inherits the socket, and exits at end of file on the pipe, that is, when every
    // process has closed the returned descriptor. Commands thus never inherit the authenticated socket itself.
    os::Pipe pipe = os::Pipe::open();
    const os::File null_device = os::File::open_input("/dev/null");
    os::spawn_process({.program = "/bin/sh",
                       .arguments = {"sh", "-c", "while read -r line; do :; done", "ctq-keeper"},
                       .stdin_fd = pipe.read_end.descriptor(),
                       .stdout_fd = null_device.descriptor(),
                       .stderr_fd = null_device.descriptor(),
                       .inherited_fds = {descriptor()},
                       .creates_session = true});
    keep_alive_pipe_ = std::move(pipe.write_end);
    return keep_alive_pipe_.descriptor();
}

}  // namespace ctq::postgres
