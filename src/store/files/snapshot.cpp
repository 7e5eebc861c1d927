#include "store/files/snapshot.hpp"

#include <algorithm>

#include "coordination/lock_holder.hpp"
#include "os/system.hpp"
#include "store/files/replaced_files.hpp"
#include "util/lines.hpp"

namespace ctq::files {
namespace {

/// Opens a queue file without its lock, so another process may be appending to it.
QueueFile open_unlocked_file(const QueueDirectory& queue, FileNumber file_number, const QueueFileInfo& file_info) {
    QueueFile result{.file = queue.directory().open_file(get_queue_file_name(file_number), os::OpenMode::read)};
    if (!result.file) return result;
    result.refresh_status();
    const uint64_t file_size = result.size;
    result.is_locked_by_dspace = file_info.lock == LockKind::dspace;
    result.locked_since = file_info.locked_since;
    const bool is_being_written = result.is_locked_by_dspace || file_info.lock == LockKind::writer;
    result.size = get_valid_length(queue, result.file, file_size, is_being_written);
    result.has_torn_write = result.size < file_size && !result.is_locked_by_dspace &&
                            !(is_being_written && queue.has_state() && queue.state().is_queue_locked());
    return result;
}

/// Opens a queue file whose lock this process holds. It is opened read-only, because compaction detects unlocked
/// appenders by checking for writers.
QueueFile open_locked_file(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber file_number) {
    QueueFile result{.file = queue.open_or_create_file(queue_mutex, file_number, os::OpenMode::read)};
    result.refresh_status();
    if (ends_with_newline(result.file, result.size)) return result;
    if (!is_append_in_progress(result.file, result.size)) {
        repair_torn_write(queue, queue_mutex, queue.open_or_create_file(queue_mutex, file_number, os::OpenMode::append),
                          false);
        result.refresh_status();
    }
    result.size = result.file.find_last_line_end("\n", result.size);
    return result;
}

/// Adds the unlocked appends in replaced files to `snapshot`, as extra files with numbers above any queue file's, whose
/// processed bytes count as scanned.
void add_replaced_files(const QueueDirectory& queue, QueueSnapshot& snapshot) {
    FileNumber file_number = FileNumber{INT32_MAX} + 1;
    for (const ReplacedFile& replaced_file : list_replaced_files(queue)) {
        QueueFile queue_file{.file = queue.open_state_file(replaced_file.name),
                             .scanned_prefix = {.length = replaced_file.offset}};
        if (!queue_file.file) continue;
        queue_file.size = get_valid_length(queue, queue_file.file, queue_file.file.size(), false);
        snapshot.files[file_number++] = std::move(queue_file);
    }
}

/// Returns whether `snapshot` represents a single point in time. It does not if compaction has replaced a file or
/// `journal` since the listing `files_before`, or if a concurrent append was read partially.
bool is_snapshot_consistent(const QueueDirectory& queue, const QueueSnapshot& snapshot,
                            const QueueFileMap& files_before, const os::File& journal) {
    const QueueFileMap files_after = queue.list_files();
    for (const auto& [file_number, file_info] : files_after) {
        const auto file = snapshot.files.find(file_number);
        if (file == snapshot.files.end()) {
            if (file_info.size > 0) return false;
            continue;
        }
        const QueueFile& snapshot_file = file->second;
        if (snapshot_file.inode != file_info.inode) return false;
        const bool has_changed =
            file_info.size != files_before.at(file_number).size || file_info.lock != files_before.at(file_number).lock;
        if (has_changed && (snapshot_file.has_torn_write || !ends_with_newline(snapshot_file.file, snapshot_file.size)))
            return false;
    }
    const auto journal_status = queue.has_state() ? queue.state().get_status(journal_name) : std::nullopt;
    return (journal_status ? journal_status->inode : 0) == (journal ? journal.get_status().inode : 0);
}

/// Returns the running hash of the first `prefix.length` bytes of `file`, or `std::nullopt` if they do not match
/// `prefix`.
std::optional<StreamingHash> verify_prefix(const QueueFile& file, const FilePrefix& prefix) {
    if (prefix.length > file.size) return std::nullopt;
    StreamingHash hash;
    copy_all(file.file.make_range_source(0, prefix.length), [&](std::string_view bytes) { hash.add_bytes(bytes); });
    return hash.get_digest() == prefix.hash ? std::optional(hash) : std::nullopt;
}

/// Returns whether the compaction that wrote `intent` has renamed its copy over the target file.
bool is_intent_committed(const QueueSnapshot& snapshot, const CompactionIntent& intent) {
    const auto target = snapshot.files.find(intent.target_number);
    const auto copy_states = intent.files.find(intent.target_number);
    if (target == snapshot.files.end() || copy_states == intent.files.end()) return false;
    // One content may be a prefix of the other, and then the longer match decides. If both are equal, the file holds
    // every pending line in either case.
    const FilePrefix& copy_prefix = copy_states->second.prefix;
    return verify_prefix(target->second, copy_prefix) && (copy_prefix.length >= intent.replaced_prefix.length ||
                                                          !verify_prefix(target->second, intent.replaced_prefix));
}

}  // namespace

FileFingerprints make_fingerprints(const QueueFileMap& file_map) {
    FileFingerprints fingerprints;
    for (const auto& [file_number, file_info] : file_map) {
        if (file_info.size == 0) continue;
        fingerprints[file_number] = file_info.lock == LockKind::dspace
                                        ? FileFingerprints::mapped_type()
                                        : std::tuple(file_info.inode, file_info.size, file_info.modified_at);
    }
    return fingerprints;
}

FileFingerprints QueueSnapshot::get_fingerprints() const {
    FileFingerprints fingerprints;
    for (const auto& [file_number, file] : files) {
        if (file.is_locked_by_dspace && file.file && file.file.size() > 0) fingerprints[file_number] = {};
        if (!file.is_locked_by_dspace && file.size > 0)
            fingerprints[file_number] = {file.inode, file.size, file.modified_at};
    }
    return fingerprints;
}

void QueueFile::refresh_status() {
    const os::FileStatus status = file.get_status();
    inode = status.inode;
    size = status.size;
    modified_at = status.modified_at;
}

void QueueSnapshot::set_active_ticket(const std::optional<Ticket>& ticket) {
    if (ticket && ticket->holder.kind == HolderKind::worker && is_running(ticket->state))
        worker_since = ticket->holder.acquired_at;
}

LineStatesByFile QueueSnapshot::copy_line_states() const {
    LineStatesByFile result;
    for (const auto& [file_number, file] : files) result[file_number] = file.line_states;
    return result;
}

std::optional<QueueSnapshot> try_open_snapshot(const QueueDirectory& queue, const os::File& journal_file) {
    const QueueFileMap file_map = queue.list_files();
    QueueSnapshot snapshot;
    for (const auto& [file_number, file_info] : file_map) {
        if (QueueFile file = open_unlocked_file(queue, file_number, file_info); file.file)
            snapshot.files[file_number] = std::move(file);
    }
    add_replaced_files(queue, snapshot);
    if (!is_snapshot_consistent(queue, snapshot, file_map, journal_file)) return std::nullopt;
    return snapshot;
}

void apply_journal_text(const QueueDirectory& queue, QueueSnapshot& snapshot, std::string_view journal_text) {
    Journal journal = parse_journal_or_warn(queue, journal_text);
    if (journal.ticket)
        journal.ticket->state = evaluate_holder_state(journal.ticket->holder, os::now(),
                                                      queue.state().is_byte_locked(ticket_liveness_byte));
    snapshot.set_active_ticket(journal.ticket);
    snapshot.journal_event_count = journal.event_count;
    apply_journal(snapshot, std::move(journal));
}

QueueSnapshot take_snapshot(const QueueDirectory& queue) {
    for (;;) {
        const os::File journal_file = queue.open_state_file(journal_name);
        // Read the journal before the file sizes, so that it refers to no line beyond those sizes.
        const std::string journal_text = journal_file ? journal_file.read_text() : "";
        if (auto snapshot = try_open_snapshot(queue, journal_file)) {
            if (journal_file) apply_journal_text(queue, *snapshot, journal_text);
            return std::move(*snapshot);
        }
        os::sleep_for(100us);
    }
}

QueueSnapshot take_locked_snapshot(const QueueDirectory& queue, FileLocks& locks) {
    // While the locks are being acquired, DSpace's writers move on to other files. A line appended there can be older
    // than a line in a file that is locked later, so a second round locks those files too.
    QueueFileMap file_map;
    for (int round = 0; round < 2; ++round) {
        file_map = queue.list_files();
        for (const auto& [file_number, file_info] : file_map) {
            if (file_info.size > 0 || file_info.lock != LockKind::none) locks.try_acquire(file_number);
        }
    }

    QueueSnapshot snapshot;
    for (const auto& [file_number, file_info] : file_map) {
        QueueFile file;
        if (locks.is_held(file_number)) {
            file = open_locked_file(queue, locks.queue_mutex(), file_number);
        } else if (file_info.size > 0 || file_info.lock == LockKind::dspace) {
            file = open_unlocked_file(queue, file_number, {.lock = LockKind::dspace});
            file.is_locked_by_dspace = true;
            file.locked_since = file_info.lock == LockKind::dspace ? file_info.locked_since : os::now();
        } else {
            continue;
        }
        snapshot.files[file_number] = std::move(file);
    }
    return snapshot;
}

void apply_journal(QueueSnapshot& snapshot, Journal journal) {
    if (journal.intent && is_intent_committed(snapshot, *journal.intent))
        journal.files = std::move(journal.intent->files);
    for (auto& [file_number, line_states] : journal.files) {
        const auto iterator = snapshot.files.find(file_number);
        const bool is_present = iterator != snapshot.files.end() && iterator->second.file;
        const auto hash = is_present && line_states.has_line_states()
                              ? verify_prefix(iterator->second, line_states.prefix)
                              : std::nullopt;
        snapshot.is_reservation_stale |= !hash && !line_states.reserved_lines.empty();
        snapshot.has_stale_line_states |=
            !hash &&
            (line_states.has_line_states() || line_states.prefix.length > (is_present ? iterator->second.size : 0));
        if (!is_present) continue;

        QueueFile& file = iterator->second;
        file.line_states = hash ? std::move(line_states)
                                : LineStates{.prefix = {.bad_count = line_states.prefix.bad_count},
                                             .watermarks = line_states.watermarks};
        if (journal.state == JournalState::remove_pending)
            file.line_states.deleted_lines.insert(file.line_states.reserved_lines);
        file.ticket_lines = std::exchange(file.line_states.reserved_lines, {});
        if (file.line_states.are_all_deleted()) {
            file.scanned_prefix = file.line_states.prefix;
            file.hash = *hash;
        }
        file.scanned_prefix.used_count = file.line_states.deleted_lines.size();
    }
}

void load_enqueue_times(const QueueDirectory& queue, QueueSnapshot& snapshot) {
    const EnqueueRanges ranges = read_enqueue_ranges(queue);
    for (auto& [file_number, file] : snapshot.files)
        file.enqueue_ranges = select_matching_ranges(ranges, file_number, file.file, file.size);
}

bool try_merge_snapshot(QueueSnapshot& snapshot, QueueSnapshot newer_snapshot) {
    for (const auto& [file_number, file] : snapshot.files) {
        const auto newer_file = newer_snapshot.files.find(file_number);
        if (file.size == 0) continue;
        if (newer_file == newer_snapshot.files.end() || newer_file->second.inode != file.inode ||
            newer_file->second.size < file.size)
            return false;
        // A restore may have overwritten the file in place.
        const bool is_rewritten = file.file.size() == file.size && newer_file->second.modified_at != file.modified_at;
        if (is_rewritten || !ends_with_newline(file.file, file.size)) return false;
        if (newer_file->second.is_locked_by_dspace != file.is_locked_by_dspace ||
            (file.is_locked_by_dspace && newer_file->second.size != file.size))
            return false;
    }
    for (auto& [file_number, file] : newer_snapshot.files) {
        QueueFile& known_file = snapshot.files[file_number];
        if (known_file.size > 0) {
            known_file.size = file.size;
            known_file.modified_at = file.modified_at;
        } else if (file.is_locked_by_dspace && file.size > 0) {
            return false;
        } else {
            known_file = std::move(file);
        }
    }
    return true;
}

}  // namespace ctq::files
