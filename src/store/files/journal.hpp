#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ctq/job.hpp"
#include "store/files/queue_directory.hpp"
#include "util/bitmap.hpp"

// `.ctq/journal` stores the state of a queue's lines that the queue files cannot hold. Every prefix of the journal is a
// safe state, so parsing stops at the first corrupt record, and the only cost is repeated work.

namespace ctq::files {

/// An entry id has the file number in its upper 32 bits and the line number in its lower 32 bits.
inline uint64_t make_entry_id(FileNumber file, uint64_t line) {
    return uint64_t{file} << 32 | line;
}
inline FileNumber get_file_number(uint64_t id) {
    return static_cast<FileNumber>(id >> 32);
}
inline uint64_t get_line_number(uint64_t id) {
    return id & UINT32_MAX;
}

/// The journal's first line. It is overwritten in place, which is atomic and needs no free disk space.
enum class JournalState {
    reserved,         ///< a ticket has reserved the queue
    release_pending,  ///< the ticket has ended, and compaction is incomplete
    remove_pending,   ///< as `release_pending`, and the reserved lines count as deleted
    clean,            ///< no compaction is needed
};

/// The part of a queue file that has been scanned. `length` and `hash` identify the content, because inode numbers are
/// reused.
struct FilePrefix {
    uint64_t length = 0;
    uint64_t hash = 0;
    uint64_t line_count = 0;
    /// `used_count` counts the lines that are deleted or not blank. `bad_count` counts the bad lines that are not
    /// deleted.
    uint64_t used_count = 0;
    uint64_t bad_count = 0;
};

/// The state of the lines in `prefix`. Line numbers start at 0.
struct LineStates {
    FilePrefix prefix;
    /// The file's length at each reservation. Lines below the k-th watermark of any file are ordered before all lines
    /// above it.
    std::vector<uint64_t> watermarks;
    /// Lines that are finished, permanently failed or filtered out, but not yet removed by compaction.
    Bitmap deleted_lines;
    /// Lines delivered under the ticket, including their duplicates.
    Bitmap reserved_lines;
    /// The pending lines with `ScannedEntry::is_attached`, and those with `ScannedEntry::is_cancelled`.
    Bitmap attached_lines;
    Bitmap cancelled_lines;
    std::map<uint64_t, JobState> job_states;

    bool has_line_states() const {
        return !deleted_lines.empty() || !reserved_lines.empty() || !attached_lines.empty() ||
               !cancelled_lines.empty() || !job_states.empty();
    }
    bool are_all_deleted() const { return !deleted_lines.empty() && deleted_lines.size() >= prefix.used_count; }
};

using LineStatesByFile = std::map<FileNumber, LineStates>;

/// Written before compaction renames its copy over file `target_number`. If that file's content is the copy, `files`
/// replaces `Journal::files`.
struct CompactionIntent {
    FileNumber target_number = 0;
    /// The whole content of the target file before the rename.
    FilePrefix replaced_prefix;
    LineStatesByFile files;
};

struct Journal {
    JournalState state = JournalState::clean;
    std::optional<Ticket> ticket;
    /// The ticket holds `lockN` for this N, and any reader lock with a lower number.
    FileNumber lock_number = 0;
    LineStatesByFile files;
    std::optional<CompactionIntent> intent;
    /// The number of events that the history must have, because they record the end of `deleted_lines`.
    uint64_t event_count = 0;
    /// The offset and the cause of the first corrupt record, if there is one.
    std::optional<std::string> corruption;
};

/// Parses `text` up to the first corrupt record, which sets `corruption`. A record that refers to a line number of
/// `line_limit` or higher is corrupt. Tombstones that need more than `max_event_count` events are ignored.
Journal parse_journal(std::string_view text, uint64_t line_limit, uint64_t max_event_count = UINT64_MAX);
std::string encode_journal(const Journal& journal);

// These append one journal record about queue file `file` to `output`. `lines` must be in ascending order.
void append_prefix_record(std::string& output, FileNumber file, const FilePrefix& prefix);
/// The record is valid only if the history has `event_count` events. 0 means that the lines' events are durable.
void append_deleted_record(std::string& output, FileNumber file, const std::vector<uint64_t>& lines,
                           uint64_t event_count = 0);
void append_attached_record(std::string& output, FileNumber file, const std::vector<uint64_t>& lines);
void append_cancelled_record(std::string& output, FileNumber file, const std::vector<uint64_t>& lines);
void append_progress_record(std::string& output, FileNumber file, const std::vector<uint64_t>& lines,
                            const JobState& job_state);

inline constexpr const char* journal_name = "journal";
inline constexpr uint64_t journal_state_line_bytes = 8;
/// Offset of the byte in the queue's `format` file that is the liveness lock of a process-scoped ticket.
inline constexpr uint64_t ticket_liveness_byte = 1;

/// Parses `text`, and prints a warning if it is corrupt. It ignores the tombstones whose events a power cut has lost.
Journal parse_journal_or_warn(const QueueDirectory& queue, std::string_view text);
/// Returns an empty, clean journal if the file does not exist. It makes the events of the tombstones durable, so that
/// the caller can store the tombstones without their event counts, or remove their lines.
Journal read_journal(const QueueDirectory& queue);
/// Reads only `state`, `ticket` and `lock_number`, in constant time, and evaluates the state of the ticket's holder.
Journal read_journal_header(const QueueDirectory& queue);
/// Atomically and durably replaces the journal.
os::File write_journal(const QueueDirectory& queue, const MutexGuard& mutex, const Journal& journal);
/// Durably overwrites the journal's first line with `state`. Does nothing if there is no journal.
void write_journal_state(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, JournalState state);

// Encoders of journal records for a set of entries. `entry_ids` may be in any order and may span queue files.

/// `event_count` is as for `append_deleted_record`.
std::string encode_tombstones(std::vector<uint64_t> entry_ids, uint64_t event_count = 0);
std::string encode_attachments(std::vector<uint64_t> entry_ids);
std::string encode_cancellations(std::vector<uint64_t> entry_ids);
std::string encode_progress(std::vector<uint64_t> entry_ids, const JobState& job_state);

}  // namespace ctq::files
