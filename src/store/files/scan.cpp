#include "store/files/scan.hpp"

#include <algorithm>
#include <list>

#include "entry/syntax.hpp"
#include "os/read_ahead.hpp"
#include "os/system.hpp"
#include "store/files/file_locks.hpp"
#include "util/duration.hpp"
#include "util/string_hash_map.hpp"
#include "util/text.hpp"

namespace ctq::files {
namespace {

/// Reads one queue file in blocks, from the end of its scanned prefix up to the offset `end`.
class FileCursor {
public:
    FileCursor(FileNumber file_number, QueueFile& file, uint64_t end, std::optional<Time> worker_since,
               const StringHashMap& withheld_objects, const BadLineHandler& on_bad_line)
        : file_number_(file_number),
          file_(file),
          start_prefix_(file.scanned_prefix),
          end_offset_(end),
          worker_since_(worker_since),
          withheld_objects_(withheld_objects),
          on_bad_line_(on_bad_line),
          reader_(
              [&file, source = file.file.make_range_source(start_prefix_.length, end)](std::span<char> buffer) {
                  const size_t byte_count = source(buffer);
                  if (!file.scan_reserved_only) file.hash.add_bytes({buffer.data(), byte_count});
                  return byte_count;
              },
              make_entry_id(file_number, start_prefix_.line_count)),
          blocks_([this](Block& block) { return read_block(block); }) {
        if (file.scan_reserved_only)
            reader_.is_range_requested = [&file](uint64_t begin, uint64_t end) {
                return file.ticket_lines.contains_any(get_line_number(begin), get_line_number(end));
            };
    }

    /// The entries of the current block that are not yet visited.
    std::span<ScannedEntry> remaining_entries;
    /// The submit time of the first of `remaining_entries`, or of the last earlier line that has one.
    std::optional<Time> submit_time;

    /// Advances to the next non-empty block. At the end of the range it updates the file's `scanned_prefix` and returns
    /// false.
    bool read_next_block() {
        while (Block* block = blocks_.read_next()) {
            for (InvalidLine& bad_line : block->invalid_lines) {
                bad_line.line_index += start_prefix_.line_count;
                bad_line.offset += start_prefix_.length;
                if (file_.line_states.deleted_lines.contains(bad_line.line_index)) continue;
                ++file_.scanned_prefix.used_count;
                ++file_.scanned_prefix.bad_count;
                on_bad_line_(file_number_, bad_line);
            }
            apply_line_states(block->entries);
            apply_enqueue_times(block->entries);
            file_.scanned_prefix.used_count += block->entries.size();
            remaining_entries = block->entries;
            if (!remaining_entries.empty()) return true;
        }
        file_.scanned_prefix.length = end_offset_;
        file_.scanned_prefix.hash = file_.hash.get_digest();
        file_.scanned_prefix.line_count += reader_.line_count();
        return false;
    }

    void update_submit_time() {
        if (const auto entry_submit_time = remaining_entries.front().entry.get_submit_time())
            submit_time = entry_submit_time;
    }

private:
    bool read_block(Block& block) {
        if (!reader_.read_block(block)) return false;
        reader_.finish_overlong_line(block);
        if (start_prefix_.line_count + reader_.line_count() > UINT32_MAX) {
            throw_error(ErrorKind::io, "cannot read {}: it exceeds the limit of {} lines; split the file",
                        file_.file.path(), UINT32_MAX);
        }
        return true;
    }

    /// Removes the deleted lines from `entries`, and sets the job state and the flags of the others.
    void apply_line_states(std::vector<ScannedEntry>& entries) const {
        const LineStates& line_states = file_.line_states;
        if (!line_states.deleted_lines.empty())
            std::erase_if(entries, [&](const ScannedEntry& scanned_entry) {
                return line_states.deleted_lines.contains(get_line_number(scanned_entry.id));
            });
        if (entries.empty() || (line_states.job_states.empty() && line_states.attached_lines.empty() &&
                                line_states.cancelled_lines.empty() && withheld_objects_.empty()))
            return;
        auto job_state = line_states.job_states.lower_bound(get_line_number(entries.front().id));
        for (ScannedEntry& scanned_entry : entries) {
            while (job_state != line_states.job_states.end() && job_state->first < get_line_number(scanned_entry.id))
                ++job_state;
            if (job_state != line_states.job_states.end() && job_state->first == get_line_number(scanned_entry.id))
                scanned_entry.job_state = &job_state->second;
            scanned_entry.is_running = worker_since_ && scanned_entry.job_state != nullptr &&
                                       scanned_entry.job_state->running_since >= worker_since_;
            scanned_entry.is_attached = line_states.attached_lines.contains(get_line_number(scanned_entry.id));
            scanned_entry.is_cancelled = line_states.cancelled_lines.contains(get_line_number(scanned_entry.id));
            scanned_entry.is_locked = file_.is_locked_by_dspace;
            scanned_entry.is_withheld =
                file_.is_locked_by_dspace ||
                (!withheld_objects_.empty() && withheld_objects_.contains(scanned_entry.entry.object()));
        }
    }

    void apply_enqueue_times(std::vector<ScannedEntry>& entries) const {
        const EnqueueRanges& ranges = file_.enqueue_ranges;
        if (entries.empty() || ranges.empty()) return;
        const auto get_end_line = [](const EnqueueRange& range) { return range.first_line + range.line_count; };
        auto range = std::ranges::upper_bound(ranges, get_line_number(entries.front().id), {}, get_end_line);
        for (ScannedEntry& scanned_entry : entries) {
            const uint64_t line_number = get_line_number(scanned_entry.id);
            while (range != ranges.end() && get_end_line(*range) <= line_number) ++range;
            if (range == ranges.end()) return;
            if (range->first_line <= line_number) scanned_entry.enqueued_at = range->enqueued_at;
        }
    }

    const FileNumber file_number_;
    QueueFile& file_;
    const FilePrefix start_prefix_;
    const uint64_t end_offset_;
    const std::optional<Time> worker_since_;
    const StringHashMap& withheld_objects_;
    const BadLineHandler& on_bad_line_;
    EntryReader reader_;
    os::ReadAhead<Block> blocks_;
};

/// Returns the cursor whose next entry comes first. An entry precedes those of lower files only if its submit time is
/// known to be earlier.
FileCursor& find_earliest_cursor(std::list<FileCursor>& cursors) {
    FileCursor* earliest = &cursors.front();
    for (FileCursor& cursor : cursors) {
        if (cursor.submit_time && earliest->submit_time && *cursor.submit_time < *earliest->submit_time)
            earliest = &cursor;
    }
    return *earliest;
}

bool merge_cursors(std::list<FileCursor>& cursors, const BlockVisitor& visit_block) {
    std::vector<ScannedEntry> merged_entries;
    for (;;) {
        cursors.remove_if(
            [](FileCursor& cursor) { return cursor.remaining_entries.empty() && !cursor.read_next_block(); });
        if (cursors.empty()) return true;
        if (cursors.size() == 1) {
            if (!visit_block(std::exchange(cursors.front().remaining_entries, {}))) return false;
            continue;
        }
        // Entries point into their cursor's block, so they must be visited before any cursor reads its next block.
        for (FileCursor& cursor : cursors) cursor.update_submit_time();
        for (merged_entries.clear();;) {
            FileCursor& next_cursor = find_earliest_cursor(cursors);
            merged_entries.push_back(next_cursor.remaining_entries.front());
            next_cursor.remaining_entries = next_cursor.remaining_entries.subspan(1);
            if (next_cursor.remaining_entries.empty()) break;
            next_cursor.update_submit_time();
        }
        if (!visit_block(merged_entries)) return false;
    }
}

/// Returns the offset at which `stage` ends in `file`. A watermark that is not at a line boundary belongs to other
/// content, and is ignored.
uint64_t get_stage_end(const QueueFile& file, size_t stage, size_t stage_count) {
    if (stage == stage_count) return file.size;
    const uint64_t watermark = stage < file.line_states.watermarks.size() ? file.line_states.watermarks[stage] : 0;
    return watermark <= file.size && ends_with_newline(file.file, watermark) ? watermark : 0;
}

/// Inserts into `objects` the objects in files that DSpace has locked. Their entries in other files are withheld, to
/// preserve the order for each object.
void collect_withheld_objects(const QueueSnapshot& snapshot, StringHashMap& objects) {
    for (const auto& [file_number, file] : snapshot.files) {
        if (!file.is_locked_by_dspace || file.size == 0) continue;
        EntryReader reader(file.file.make_range_source(0, file.size));
        for (Block block; reader.read_block(block); reader.finish_overlong_line(block)) {
            for (const ScannedEntry& scanned_entry : block.entries) objects.insert(scanned_entry.entry.object());
        }
    }
}

void report_dspace_lock(const QueueDirectory& queue, FileNumber file_number, const QueueFile& file,
                        const WarningHandler& report) {
    report(fmt::format(
        "DSpace has held {} for {}{}; if no DSpace is reading this queue, run: ctq release {} --dspace-locks",
        queue.directory().get_child_path(get_lock_file_name(file_number)),
        format_duration(os::now() - file.locked_since),
        file.size == 0 ? ""
                       : fmt::format(", so the entries in {} and other entries for the same objects are withheld",
                                     get_queue_file_name(file_number)),
        quote_for_shell(queue.name())));
}

}  // namespace

void scan_snapshot(QueueSnapshot& snapshot, const BlockVisitor& visit_block, const BadLineHandler& on_bad_line) {
    StringHashMap withheld_objects;
    collect_withheld_objects(snapshot, withheld_objects);
    size_t stage_count = 0;
    for (const auto& [file_number, file] : snapshot.files)
        stage_count = std::max(stage_count, file.line_states.watermarks.size());

    for (size_t stage = 0; stage <= stage_count; ++stage) {
        std::list<FileCursor> cursors;
        for (auto& [file_number, file] : snapshot.files) {
            const uint64_t end = get_stage_end(file, stage, stage_count);
            if (end > file.scanned_prefix.length)
                cursors.emplace_back(file_number, file, end, snapshot.worker_since, withheld_objects, on_bad_line);
        }
        if (!merge_cursors(cursors, visit_block)) return;
    }
    for (auto& [file_number, file] : snapshot.files) file.line_states.prefix = file.scanned_prefix;
}

uint64_t scan_and_report(const QueueDirectory& queue, QueueSnapshot& snapshot, const BlockVisitor& visit_block,
                         const WarningHandler& report) {
    constexpr uint64_t max_reported_lines = 5;
    uint64_t bad_line_count = 0;
    for (auto& [file_number, file] : snapshot.files) {
        if (file.is_locked_by_dspace && !snapshot.are_locks_reported)
            report_dspace_lock(queue, file_number, file, report);
        if (!file.has_torn_write) continue;
        report(fmt::format("{}: the last line has no newline and may be truncated, so it is not delivered",
                           file.file.path()));
        ++bad_line_count;
    }
    snapshot.are_locks_reported = true;
    scan_snapshot(snapshot, visit_block, [&](FileNumber file, const InvalidLine& bad_line) {
        if (++bad_line_count <= max_reported_lines)
            report(fmt::format("{}:{}: bad line: {}", snapshot.files.at(file).file.path(), bad_line.line_index + 1,
                               describe_parse_error(bad_line.text)));
    });
    if (bad_line_count > max_reported_lines)
        report(fmt::format("queue {} has {} bad lines in total", quote(queue.name()), bad_line_count));
    return bad_line_count;
}

}  // namespace ctq::files
