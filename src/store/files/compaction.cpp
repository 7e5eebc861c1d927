#include "store/files/compaction.hpp"

#include <algorithm>
#include <cassert>

#include "os/permissions.hpp"
#include "os/system.hpp"
#include "store/files/disk_reserve.hpp"
#include "store/files/replaced_files.hpp"
#include "store/files/scan.hpp"
#include "store/files/side_files.hpp"
#include "util/text.hpp"

namespace ctq::files {
namespace {

bool is_fully_deleted(const QueueFile& file) {
    return file.size > 0 && file.line_states.are_all_deleted() && file.line_states.prefix.length == file.size;
}

/// Returns line states that mark every line of `prefix` as deleted.
LineStates make_deleted_states(const FilePrefix& prefix) {
    LineStates line_states{.prefix = prefix};
    line_states.prefix.bad_count = 0;
    line_states.deleted_lines.insert(0, prefix.line_count);
    return line_states;
}

/// Returns the bytes that must stay free for other writers during a copy of `copy_size` bytes.
uint64_t get_space_margin(uint64_t copy_size) {
    return std::min(copy_size, uint64_t{64} << 20) / 8;
}

/// Chooses the enqueue times that are recorded for the lines of a copy.
class EnqueueTimeSelector {
public:
    explicit EnqueueTimeSelector(const QueueSnapshot& snapshot) : snapshot_(snapshot) {}

    /// Returns `infinite_future` if the ticket field is the enqueue time. For a line that a script wrote with another
    /// ticket field, it returns the modification time of its file, which the copy would lose.
    Time select_time(const ScannedEntry& scanned_entry) {
        if (scanned_entry.enqueued_at != infinite_future) return scanned_entry.enqueued_at;
        // Consecutive lines mostly have the same ticket field, which is then parsed once.
        if (scanned_entry.entry.ticket_field() != last_ticket_field_) {
            last_ticket_field_ = scanned_entry.entry.ticket_field();
            is_submit_time_ = scanned_entry.entry.get_submit_time().value_or(infinite_future) <= now_;
        }
        return is_submit_time_ ? infinite_future : snapshot_.files.at(get_file_number(scanned_entry.id)).modified_at;
    }

private:
    const QueueSnapshot& snapshot_;
    const Time now_ = os::now();
    std::string last_ticket_field_;
    bool is_submit_time_ = false;
};

/// One compaction pass. It covers the files from `first_number` up to the next non-empty file that DSpace has locked.
/// Moving lines across that file would reorder them relative to its lines.
class Compaction {
public:
    Compaction(const QueueDirectory& queue, FileLocks& locks, const CompactionRequest& request, FileNumber first_number)
        : queue_(queue),
          locks_(locks),
          request_(request),
          target_number_(locks.acquire_lowest(first_number)),
          snapshot_(take_locked_snapshot(queue, locks)) {
        const auto first_locked =
            std::find_if(snapshot_.files.upper_bound(target_number_), snapshot_.files.end(),
                         [](const auto& item) { return item.second.is_locked_by_dspace && item.second.size > 0; });
        if (first_locked != snapshot_.files.end()) first_locked_number_ = first_locked->first;
    }

    /// Returns the file number at which the next pass starts, or `std::nullopt` if no lines follow the locked file.
    std::optional<FileNumber> get_next_start() const {
        const bool has_more_lines =
            std::any_of(snapshot_.files.upper_bound(first_locked_number_), snapshot_.files.end(),
                        [](const auto& item) { return item.second.size > 0; });
        return has_more_lines ? std::optional(first_locked_number_ + 1) : std::nullopt;
    }

    CompactionResult run() {
        load_journal();
        FileFingerprints before = snapshot_.get_fingerprints();
        // The files were overwritten in place, so whatever a reader has loaded from them is outdated.
        if (snapshot_.has_stale_line_states) before.clear();
        if (needs_copy()) copy_or_defer();
        if (!is_copied_ && request_.journal_state != JournalState::reserved)
            write_journal_state(queue_, locks_.queue_mutex(), request_.journal_state);
        for (auto& [file_number, file] : snapshot_.files) {
            if (!file.is_locked_by_dspace && is_fully_deleted(file)) clear_file(file_number, file);
        }
        remove_files_past_gap();
        remove_obsolete_state();
        save_journal();
        discard_replaced_files(queue_, locks_.queue_mutex());
        return {std::move(before), snapshot_.get_fingerprints()};
    }

private:
    /// Returns whether this pass moves the lines of that file into the target.
    bool is_source_file(FileNumber file_number) const {
        return file_number >= target_number_ && file_number < first_locked_number_ &&
               !snapshot_.files.at(file_number).is_locked_by_dspace;
    }

    /// Applies the stored journal to `snapshot_`, and initializes `journal_`, which this pass writes.
    void load_journal() {
        Journal journal = read_journal(queue_);
        if (request_.journal_state == JournalState::reserved) journal_.ticket = journal.ticket;
        journal_.lock_number = journal.lock_number;
        const bool is_releasing =
            journal.state == JournalState::reserved && request_.journal_state == JournalState::remove_pending;
        if (is_releasing) journal.state = JournalState::remove_pending;
        apply_journal(snapshot_, journal);
        if (is_releasing && snapshot_.is_reservation_stale) {
            queue_.options().warn(
                fmt::format("the files of queue {} no longer match the checksums taken when the ticket was issued, so "
                            "no entry is removed; its entries will be delivered again",
                            quote(queue_.name())));
            journal.state = request_.journal_state = JournalState::release_pending;
            snapshot_ = take_locked_snapshot(queue_, locks_);
            apply_journal(snapshot_, journal);
        }
        journal_.state =
            request_.journal_state == JournalState::reserved ? JournalState::reserved : JournalState::release_pending;
    }

    bool needs_copy() const {
        return std::ranges::any_of(snapshot_.files, [&](const auto& item) {
            const auto& [file_number, file] = item;
            if (!is_source_file(file_number) || file.size == 0 || is_fully_deleted(file)) return false;
            return file_number != target_number_ || !file.line_states.deleted_lines.empty() ||
                   (request_.journal_state != JournalState::release_pending && file.line_states.prefix.bad_count > 0);
        });
    }

    uint64_t estimate_copy_size() const {
        double size = 0;
        for (const auto& [file_number, file] : snapshot_.files) {
            if (!is_source_file(file_number)) continue;
            const FilePrefix& known_prefix = file.line_states.prefix;
            const double deleted_fraction = static_cast<double>(file.line_states.deleted_lines.size()) /
                                            static_cast<double>(std::max<uint64_t>(known_prefix.line_count, 1));
            size += static_cast<double>(file.size) - deleted_fraction * static_cast<double>(known_prefix.length);
        }
        return static_cast<uint64_t>(std::max(size, 0.0));
    }

    void check_free_space(uint64_t byte_count) const {
        if (queue_.state().file().get_free_bytes() >=
            byte_count + get_space_margin(std::max(byte_count, estimated_copy_size_)))
            return;
        throw Error(ErrorKind::io,
                    fmt::format("cannot compact {}: not enough free disk space to copy {} bytes of pending lines",
                                queue_.directory().path(), byte_count),
                    ENOSPC);
    }

    /// Performs steps 1 to 3. If the copy cannot be written, it sets `is_deferred_` and changes no queue file.
    void copy_or_defer() {
        assert(locks_.is_held(target_number_));
        std::optional<os::AtomicFile> temp_file;
        try {
            estimated_copy_size_ = estimate_copy_size();
            check_free_space(estimated_copy_size_);
            prepare_copy(temp_file.emplace(queue_.state(), QueueDirectory::temp_file_name,
                                           snapshot_.files.at(target_number_).file));
        } catch (const Error& error) {
            if (request_.must_succeed && !error.is_out_of_space()) throw;
            queue_.options().warn(fmt::format("{}; compaction of queue {} is deferred, and no entry is lost",
                                              error.what(), quote(queue_.name())));
            is_deferred_ = true;
            return;
        }
        // Once the intent is durable, the rename decides which of the two sets of line states applies.
        write_journal(queue_, locks_.queue_mutex(), journal_);
        QueueFile& target = snapshot_.files.at(target_number_);
        target.file = temp_file->commit_by_rename(queue_.directory(), get_queue_file_name(target_number_));
        for (auto& [file_number, line_states] : journal_.intent->files)
            snapshot_.files.at(file_number).line_states = std::move(line_states);
        target.refresh_status();
        is_copied_ = true;
    }

    /// Durably writes the pending lines to `temp_file` and the bad lines to the rejected list, and sets
    /// `journal_.intent`.
    void prepare_copy(const os::AtomicFile& temp_file) {
        const os::File& old_file = snapshot_.files.at(target_number_).file;
        if (!os::preserves_access(old_file, temp_file.file())) {
            throw_error(ErrorKind::io,
                        "cannot replace {}: the new file would lock out its owner or group; run ctq as the owner or as "
                        "root, or add both users to the file's group and make it group-writable",
                        old_file.path());
        }
        journal_.files = snapshot_.copy_line_states();
        load_enqueue_times(queue_, snapshot_);
        EnqueueRangeBuilder range_builder(target_number_, 0);
        LineStates copy_states = write_pending_lines(temp_file.file(), range_builder);
        save_enqueue_times(range_builder.take_ranges());
        CompactionIntent intent{target_number_, snapshot_.files.at(target_number_).line_states.prefix, journal_.files};
        for (const auto& [file_number, file] : snapshot_.files) {
            if (is_source_file(file_number)) intent.files[file_number] = make_deleted_states(file.line_states.prefix);
        }
        intent.files[target_number_] = std::move(copy_states);
        reject_bad_lines();
        retain_replaced_file(queue_, locks_.queue_mutex(), target_number_, snapshot_.files.at(target_number_).size);
        journal_.intent = std::move(intent);
    }

    /// Writes the pending lines of the source files to `file`, and returns their renumbered line states.
    LineStates write_pending_lines(const os::File& file, EnqueueRangeBuilder& range_builder) {
        EnqueueTimeSelector time_selector(snapshot_);
        LineStates line_states;
        StreamingHash hash;
        os::AppendTransaction transaction(file, 0);
        std::string lines;
        const auto write_block = [&](std::span<ScannedEntry> block) {
            lines.clear();
            for (const ScannedEntry& scanned_entry : block) {
                if (!is_source_file(get_file_number(scanned_entry.id))) continue;
                if (scanned_entry.job_state != nullptr)
                    line_states.job_states.emplace_hint(line_states.job_states.end(), line_states.prefix.line_count,
                                                        *scanned_entry.job_state);
                const size_t line_offset = lines.size();
                if (scanned_entry.is_attached) line_states.attached_lines.insert(line_states.prefix.line_count);
                if (scanned_entry.is_cancelled) line_states.cancelled_lines.insert(line_states.prefix.line_count);
                lines.append(scanned_entry.entry.line()).push_back('\n');
                range_builder.add_bytes(std::string_view(lines).substr(line_offset),
                                        time_selector.select_time(scanned_entry));
                ++line_states.prefix.line_count;
            }
            line_states.prefix.length += lines.size();
            hash.add_bytes(lines);
            // The estimate is too low if the pending lines are longer on average than the deleted ones.
            if (line_states.prefix.length > estimated_copy_size_) check_free_space(lines.size());
            transaction.write(lines);
            return true;
        };
        scan_snapshot(snapshot_, write_block, [&](FileNumber source_number, const InvalidLine& bad_line) {
            if (is_source_file(source_number))
                bad_lines_.push_back(snapshot_.files.at(source_number)
                                         .file.make_range_source(bad_line.offset, bad_line.offset + bad_line.length));
        });
        transaction.commit();
        line_states.prefix.used_count = line_states.prefix.line_count;
        line_states.prefix.hash = hash.get_digest();
        return line_states;
    }

    /// Stores `copy_ranges` after the ranges of the present files, so that they take precedence once they match.
    void save_enqueue_times(const EnqueueRanges& copy_ranges) const {
        EnqueueRanges ranges;
        for (const auto& [file_number, file] : snapshot_.files) ranges.append_range(file.enqueue_ranges);
        ranges.append_range(copy_ranges);
        replace_enqueue_ranges(queue_, locks_.queue_mutex(), ranges);
    }

    /// Removes the drain reserve of a queue that has become small, and the enqueue times of one that is empty.
    void remove_obsolete_state() const {
        uint64_t queue_bytes = 0;
        for (const auto& [file_number, file] : snapshot_.files) queue_bytes += file.size;
        if (queue_bytes < drain_reserve_step_bytes) release_drain_reserve(queue_);
        if (queue_bytes == 0) replace_enqueue_ranges(queue_, locks_.queue_mutex(), {});
    }

    void reject_bad_lines() {
        if (bad_lines_.empty()) return;
        append_to_list(queue_, locks_.queue_mutex(), SideList::rejected, [&](const Sink& write_to_list) {
            std::string buffer(max_line_bytes, '\0');
            for (const Source& line : bad_lines_) {
                while (const size_t byte_count = line(buffer)) write_to_list({buffer.data(), byte_count});
                write_to_list("\n");
            }
        });
        queue_.options().warn(fmt::format("moved {} to the rejected list: ctq failed {} --rejected",
                                          format_count(bad_lines_.size(), "bad line", "bad lines"),
                                          quote_for_shell(queue_.name())));
    }

    /// Empties a fully deleted file. It is not unlinked, because DSpace's reader fails if a file disappears between its
    /// existence check and its lock. Replacing it lets lock-free readers finish with the old inode. If that needs
    /// unavailable disk space or would revoke the owner's access, the file is truncated instead.
    void clear_file(FileNumber file_number, QueueFile& file) const {
        assert(locks_.is_held(file_number));
        bool is_replaced = false;
        try {
            os::AtomicFile temp_file(queue_.state(), QueueDirectory::temp_file_name, file.file);
            if (os::preserves_access(file.file, temp_file.file())) {
                retain_replaced_file(queue_, locks_.queue_mutex(), file_number, file.size);
                temp_file.commit_by_rename(queue_.directory(), get_queue_file_name(file_number));
                is_replaced = true;
            }
        } catch (const Error& error) {
            if (!error.is_out_of_space()) throw;
        }
        if (!is_replaced) {
            // Truncation could lose an unlocked append. Leave the file; the journal keeps marking its lines as deleted.
            if (file.file.has_writers() == true || file.file.size() != file.size) return;
            const os::File writable_file =
                queue_.open_or_create_file(locks_.queue_mutex(), file_number, os::OpenMode::write);
            writable_file.truncate(0);
            writable_file.sync();
            queue_.directory().sync();
        }
        file.size = 0;
        file.line_states = {};
    }

    /// Unlinks the empty files after the first gap in the numbering, which DSpace's reader never reaches.
    void remove_files_past_gap() {
        const FileNumber gap_number = find_first_gap(queue_.list_files());
        for (const auto& [file_number, file] : snapshot_.files) {
            if (file_number <= gap_number || file.is_locked_by_dspace || file.size > 0) continue;
            retain_replaced_file(queue_, locks_.queue_mutex(), file_number, 0);
            queue_.directory().remove_file(get_queue_file_name(file_number));
        }
    }

    /// Performs step 5. The journal must be durable before any file lock is released.
    void save_journal() {
        journal_.intent.reset();
        journal_.files = snapshot_.copy_line_states();
        bool is_unfinished = is_deferred_;
        for (auto& [file_number, line_states] : journal_.files) {
            if (!is_deferred_) line_states.watermarks.clear();
            is_unfinished |= !line_states.deleted_lines.empty();
        }
        std::erase_if(journal_.files, [](const auto& item) {
            return !item.second.has_line_states() && item.second.watermarks.empty();
        });
        if (journal_.state != JournalState::reserved && !is_unfinished) journal_.state = JournalState::clean;

        queue_.state().remove_file(QueueDirectory::temp_file_name);
        if (journal_.state == JournalState::clean && journal_.files.empty()) {
            queue_.state().remove_file(journal_name);
            queue_.state().sync();
        } else {
            write_journal(queue_, locks_.queue_mutex(), journal_);
        }
    }

    const QueueDirectory& queue_;
    FileLocks& locks_;
    CompactionRequest request_;
    FileNumber target_number_;
    FileNumber first_locked_number_ = UINT32_MAX;
    QueueSnapshot snapshot_;
    Journal journal_;
    std::vector<Source> bad_lines_;
    uint64_t estimated_copy_size_ = 0;
    bool is_copied_ = false;
    bool is_deferred_ = false;
};

}  // namespace

CompactionResult compact_queue(const QueueDirectory& queue, FileLocks& locks, const CompactionRequest& request) {
    assert(request.journal_state != JournalState::clean);
    Compaction first_pass(queue, locks, request, 0);
    CompactionResult result = first_pass.run();
    for (auto start_number = first_pass.get_next_start(); start_number;) {
        Compaction next_pass(
            queue, locks,
            {request.journal_state == JournalState::reserved ? JournalState::reserved : JournalState::release_pending},
            *start_number);
        CompactionResult next_result = next_pass.run();
        // Lines appended between the passes were not in the queue before compaction, so `before` must not match.
        if (next_result.before != result.after) result.before.clear();
        result.after = std::move(next_result.after);
        start_number = next_pass.get_next_start();
    }
    return result;
}

}  // namespace ctq::files
