#include "store/files/queue_reader_lock.hpp"

#include <algorithm>
#include <cassert>

#include "coordination/lock_holder.hpp"
#include "os/system.hpp"
#include "store/files/disk_reserve.hpp"
#include "store/files/recovery.hpp"
#include "store/files/scan.hpp"
#include "store/files/side_files.hpp"

namespace ctq::files {
namespace {

constexpr uint64_t journal_growth_bytes = uint64_t{16} * 1024;

/// Appends each file's current size to its watermarks, unless no file has grown since the last watermark.
void add_watermark(QueueSnapshot& snapshot) {
    size_t watermark_count = 0;
    for (const auto& [file_number, file] : snapshot.files)
        watermark_count = std::max(watermark_count, file.line_states.watermarks.size());
    const auto has_grown = [&](const auto& item) {
        return watermark_count == 0 || item.second.line_states.watermarks.size() < watermark_count ||
               item.second.line_states.watermarks.back() != item.second.size;
    };
    if (std::ranges::none_of(snapshot.files, has_grown)) return;
    for (auto& [file_number, file] : snapshot.files) {
        file.line_states.watermarks.resize(watermark_count);
        file.line_states.watermarks.push_back(file.size);
    }
}

}  // namespace

QueueReaderLock::QueueReaderLock(QueueDirectory queue, Ticket ticket)
    : queue_(std::move(queue)), ticket_(std::move(ticket)) {
    release_drain_reserve_if_needed(queue_);
    const QueueMutexGuard queue_mutex = queue_.state().lock_queue();
    if (const auto active_ticket = recover_queue(queue_, queue_mutex).ticket)
        throw make_queue_held_error(queue_.name(), *active_ticket, os::now());
    read_retired_tickets(queue_).check_not_expired(queue_.name(), ticket_.number);
    // The journal shows no live ticket, so the liveness lock can be held only if the journal is corrupt.
    if (queue_.state().is_byte_locked(ticket_liveness_byte))
        throw_error(ErrorKind::held, "cannot reserve queue {}: it is held by a running ctq process", queue_.name());

    KernelLock liveness_lock = queue_.state().acquire_liveness_lock(ticket_liveness_byte);
    FileLocks locks(queue_, queue_mutex);
    begin_snapshot(locks);
    liveness_lock_.emplace(std::move(liveness_lock));
}

QueueReaderLock::~QueueReaderLock() {
    try {
        // Do not modify a directory that has been deleted or replaced.
        if (liveness_lock_ && queue_.state().is_current()) release_ticket(JournalState::release_pending);
    } catch (const std::exception& error) {
        queue_.options().warn(error.what());
    }
}

void QueueReaderLock::begin_snapshot(FileLocks& locks) {
    lock_number_ = locks.acquire_lowest();
    snapshot_ = take_locked_snapshot(queue_, locks);
    apply_journal(snapshot_, read_journal(queue_));
    add_watermark(snapshot_);
    replace_journal(locks.queue_mutex(), {JournalState::reserved, ticket_, lock_number_, snapshot_.copy_line_states()});
    has_external_update_ = false;
    updated_line_states_.clear();
    external_byte_count_ = 0;
    locks.retain_through(lock_number_);
}

void QueueReaderLock::replace_journal(const MutexGuard& mutex, const Journal& journal) {
    write_journal(queue_, mutex, journal);
    journal_ = queue_.open_state_file(journal_name, os::OpenMode::append);
    const os::FileStatus status = journal_.get_status();
    journal_size_ = checkpoint_size_ = reserved_size_ = status.size;
    journal_inode_ = status.inode;
}

void QueueReaderLock::save_ticket(const LockHolder& holder) {
    assert(liveness_lock_.has_value());
    const QueueMutexGuard queue_mutex = queue_.state().lock_queue();
    if (!holder.is_process_scoped) queue_.directory().sync();
    ticket_.holder = holder;
    replace_journal(queue_mutex, {JournalState::reserved, ticket_, lock_number_, snapshot_.copy_line_states()});
    if (!holder.is_process_scoped) liveness_lock_.reset();
}

std::optional<UpdateMutexGuard> QueueReaderLock::lock_updates() const {
    if (ticket_.holder.kind != HolderKind::worker) return std::nullopt;
    return queue_.state().lock_updates();
}

bool QueueReaderLock::has_external_update() {
    if (has_external_update_) return true;
    const auto status = queue_.state().get_status(journal_name);
    has_external_update_ = !status || status->inode != journal_inode_ || status->size != journal_size_;
    return has_external_update_;
}

void QueueReaderLock::read_external_updates() {
    const uint64_t byte_count = journal_.size() - journal_size_;
    if (byte_count == external_byte_count_) return;
    updated_line_states_ = parse_journal_or_warn(queue_, journal_.read_text()).files;
    external_byte_count_ = byte_count;
}

const LineStates& QueueReaderLock::get_line_states(uint64_t entry_id) const {
    const auto updated = updated_line_states_.find(get_file_number(entry_id));
    return updated != updated_line_states_.end() ? updated->second
                                                 : snapshot_.files.at(get_file_number(entry_id)).line_states;
}

bool QueueReaderLock::is_deleted(uint64_t entry_id) const {
    return get_line_states(entry_id).deleted_lines.contains(get_line_number(entry_id));
}

bool QueueReaderLock::is_cancelled(uint64_t entry_id) const {
    return get_line_states(entry_id).cancelled_lines.contains(get_line_number(entry_id));
}

bool QueueReaderLock::try_append_claim(std::string_view records) {
    if (!lock_file_) lock_file_ = queue_.state().open_lock_file();
    if (!lock_file_.try_lock(update_mutex_byte)) throw MutexBusyError(queue_.state().path());
    const auto unlock_file = [](const os::File* lock_file) { lock_file->unlock_all(); };
    const std::unique_ptr<const os::File, decltype(unlock_file)> mutex(&lock_file_, unlock_file);
    if (has_external_update()) return false;
    append_records(records);
    return true;
}

std::optional<FileFingerprints> QueueReaderLock::release_ticket(JournalState journal_state) {
    assert(liveness_lock_.has_value());
    if (ticket_.holder.kind == HolderKind::worker && !queue_.state().is_format_file_current()) {
        // The liveness lock proves nothing any more, so the journal may belong to another reader.
        liveness_lock_.reset();
        return std::nullopt;
    }
    const auto update_mutex = lock_updates();
    const bool had_external_update = has_external_update();
    const QueueMutexGuard queue_mutex = queue_.state().lock_queue();
    // Move the liveness lock to a local: the destructor must not retry after an exception, and the lock must be
    // released before `queue_mutex`.
    const KernelLock liveness_lock = std::move(*liveness_lock_);
    liveness_lock_.reset();
    CompactionResult result;
    {
        FileLocks locks(queue_, queue_mutex);
        result = compact_queue(
            queue_, locks,
            {.journal_state = journal_state, .must_succeed = journal_state == JournalState::remove_pending});
    }
    if (recover_unlocked_appends(queue_, queue_mutex, 0) || had_external_update) return std::nullopt;
    return result.before == snapshot_.get_fingerprints() ? std::optional(result.after) : std::nullopt;
}

void QueueReaderLock::reserve_journal_space(uint64_t byte_count) {
    if (journal_size_ + byte_count <= reserved_size_) return;
    if (journal_size_ > 2 * checkpoint_size_ + 4 * journal_growth_bytes) sync_journal();
    journal_.reserve(journal_size_, byte_count + journal_growth_bytes);
    reserved_size_ = journal_size_ + byte_count + journal_growth_bytes;
}

void QueueReaderLock::append_records(std::string_view records) {
    assert(liveness_lock_.has_value());
    journal_.write_at(journal_size_, records);
    journal_size_ += records.size();
}

void QueueReaderLock::sync_journal() {
    // DSpace never syncs its appends, and line states are valid only if the lines that they refer to are durable.
    for (const auto& [file_number, file] : snapshot_.files) {
        if (!file.is_locked_by_dspace && file.size > 0) file.file.sync();
    }
    if (journal_size_ <= 2 * checkpoint_size_ + 4 * journal_growth_bytes) return journal_.sync();
    std::optional<UpdateMutexGuard> update_mutex;
    try {
        update_mutex.emplace(queue_.state().lock_updates());
    } catch (const MutexBusyError&) {
        return journal_.sync();
    }
    if (has_external_update()) return journal_.sync();
    const uint64_t reserved_bytes = std::max(reserved_size_, journal_size_) - journal_size_;
    replace_journal(*update_mutex, read_journal(queue_));
    reserve_journal_space(reserved_bytes);
}

bool QueueReaderLock::try_extend_snapshot() {
    const QueueMutexGuard queue_mutex = queue_.state().lock_queue();
    recover_queue(queue_, queue_mutex);
    FileLocks locks(queue_, queue_mutex);
    locks.retain_through(lock_number_);
    return try_merge_snapshot(snapshot_, take_locked_snapshot(queue_, locks));
}

void QueueReaderLock::compact_and_reload(const std::function<void()>& on_snapshot_invalidated) {
    assert(liveness_lock_.has_value());
    const auto update_mutex = lock_updates();
    const QueueMutexGuard queue_mutex = queue_.state().lock_queue();
    on_snapshot_invalidated();
    recover_queue(queue_, queue_mutex);
    FileLocks locks(queue_, queue_mutex);
    locks.retain_through(lock_number_);
    compact_queue(queue_, locks, {.journal_state = JournalState::reserved});
    begin_snapshot(locks);
}

}  // namespace ctq::files
