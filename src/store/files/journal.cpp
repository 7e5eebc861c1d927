#include "store/files/journal.hpp"

#include <algorithm>
#include <array>
#include <boost/sort/spreadsort/integer_sort.hpp>
#include <cassert>
#include <utility>

#include "coordination/lock_holder.hpp"
#include "os/system.hpp"
#include "store/files/history_files.hpp"
#include "util/record.hpp"

namespace ctq::files {
namespace {

constexpr std::array<std::string_view, 4> journal_state_lines{"held   \n", "kept   \n", "removed\n", "clean  \n"};

std::string_view get_state_line(JournalState state) {
    return journal_state_lines.at(static_cast<size_t>(state));
}

/// Applies journal records, in order, to a `Journal`.
class JournalReader {
public:
    JournalReader(Journal& journal, uint64_t line_limit, uint64_t max_event_count)
        : journal_(journal), line_limit_(line_limit), max_event_count_(max_event_count) {}

    void read_record(std::string_view line) {
        RecordReader record(line);
        const std::string kind = record.read_text();
        const auto file_number = record.read_number<FileNumber>();
        if (file_number > FileNumber{INT32_MAX})
            throw CorruptionError(fmt::format("file number {} exceeds the maximum {}", file_number, INT32_MAX));
        if (kind == "ticket") {
            journal_.ticket = Ticket{record.read_number<int64_t>(), record.read_holder()};
            journal_.lock_number = file_number;
        } else if (kind == "fold") {
            apply_progress();  // it may point into an intent that is now replaced
            journal_.intent = CompactionIntent{file_number, {record.read_number(), record.read_number()}, {}};
        } else {
            read_line_state_record(kind, record,
                                   (journal_.intent ? journal_.intent->files : journal_.files)[file_number]);
        }
    }

    /// Applies the buffered `progress` records. They are buffered because most of their lines are deleted by a later
    /// record, and can then be skipped.
    void apply_progress() {
        for (const auto& [line_states, job_state, ranges] : std::exchange(progress_records_, {})) {
            for (const auto [begin, end] : ranges) {
                for (uint64_t line = begin; line < end; ++line) {
                    if (!line_states->deleted_lines.contains(line))
                        line_states->job_states.insert_or_assign(line_states->job_states.end(), line, job_state);
                }
            }
        }
    }

private:
    struct ProgressRecord {
        LineStates* line_states;
        JobState job_state;
        std::vector<Range> ranges;
    };

    void read_line_state_record(const std::string& kind, RecordReader& record, LineStates& line_states) {
        const auto read_ranges = [&] {
            return parse_run_lengths(record.read_text(buffer_), std::min(line_states.prefix.line_count, line_limit_));
        };
        if (kind == "file") {
            const FilePrefix prefix{record.read_number(), record.read_number(), record.read_number(),
                                    record.read_number(), record.read_number()};
            // Keep the longer prefix: `update_pending_entries` may have scanned further than the worker whose record
            // follows.
            if (prefix.length >= line_states.prefix.length) line_states.prefix = prefix;
        } else if (kind == "cut") {
            line_states.watermarks.push_back(record.read_number());
        } else if (kind == "offered") {
            for (const auto [begin, end] : read_ranges()) line_states.reserved_lines.insert(begin, end);
        } else if (kind == "gone") {
            const std::vector<Range> ranges = read_ranges();
            const uint64_t event_count = record.is_at_end() ? 0 : record.read_number();
            if (event_count > max_event_count_) return;
            journal_.event_count = std::max(journal_.event_count, event_count);
            for (const auto [begin, end] : ranges) line_states.deleted_lines.insert(begin, end);
        } else if (kind == "attached") {
            for (const auto [begin, end] : read_ranges()) line_states.attached_lines.insert(begin, end);
        } else if (kind == "cancelled") {
            for (const auto [begin, end] : read_ranges()) line_states.cancelled_lines.insert(begin, end);
        } else if (kind == "progress") {
            JobState job_state = record.read_job_state();
            progress_records_.push_back({&line_states, std::move(job_state), read_ranges()});
        } else {
            throw CorruptionError(fmt::format("unknown journal record kind {}", quote(kind)));
        }
    }

    Journal& journal_;
    uint64_t line_limit_;
    uint64_t max_event_count_;
    std::vector<ProgressRecord> progress_records_;
    std::string buffer_;
};

void append_line_state_records(std::string& output, const LineStatesByFile& files) {
    for (const auto& [file_number, line_states] : files) {
        for (const uint64_t watermark : line_states.watermarks) append_record(output, "cut", file_number, watermark);
        append_prefix_record(output, file_number, line_states.prefix);
        if (!line_states.deleted_lines.empty())
            append_record(output, "gone", file_number, line_states.deleted_lines.encode_run_lengths());
        if (!line_states.reserved_lines.empty())
            append_record(output, "offered", file_number, line_states.reserved_lines.encode_run_lengths());
        if (!line_states.attached_lines.empty())
            append_record(output, "attached", file_number, line_states.attached_lines.encode_run_lengths());
        if (!line_states.cancelled_lines.empty())
            append_record(output, "cancelled", file_number, line_states.cancelled_lines.encode_run_lengths());
        for (const auto& [line, job_state] : line_states.job_states)
            append_progress_record(output, file_number, {line}, job_state);
    }
}

/// Calls `visit_file(file_number, line_numbers)` for each queue file in `entry_ids`, with ascending line numbers.
template <class Visitor>
void for_each_file(std::vector<uint64_t> entry_ids, Visitor visit_file) {
    if (!std::ranges::is_sorted(entry_ids)) boost::sort::spreadsort::integer_sort(entry_ids.begin(), entry_ids.end());
    std::vector<uint64_t> line_numbers;
    for (size_t i = 0; i < entry_ids.size(); ++i) {
        line_numbers.push_back(get_line_number(entry_ids[i]));
        if (i + 1 == entry_ids.size() || get_file_number(entry_ids[i + 1]) != get_file_number(entry_ids[i]))
            visit_file(get_file_number(entry_ids[i]), std::exchange(line_numbers, {}));
    }
}

}  // namespace

Journal parse_journal(std::string_view text, uint64_t line_limit, uint64_t max_event_count) {
    Journal journal;
    const auto* state = std::ranges::find(journal_state_lines, text.substr(0, journal_state_line_bytes));
    if (state == journal_state_lines.end())
        return {.state = JournalState::release_pending, .corruption = "offset 0: expected a journal state"};
    journal.state = static_cast<JournalState>(state - journal_state_lines.begin());

    // An unterminated last line is an interrupted append, not corruption.
    text = text.substr(0, text.rfind('\n') + 1).substr(state->size());
    JournalReader reader(journal, line_limit, max_event_count);
    size_t offset = state->size();
    try {
        while (!text.empty()) {
            const std::string_view line = consume_token(text, '\n');
            reader.read_record(line);
            offset += line.size() + 1;
        }
    } catch (const CorruptionError& error) {
        journal.corruption = fmt::format("offset {}: {}", offset, error.cause());
    }
    reader.apply_progress();
    for (auto& [file_number, line_states] : journal.files) line_states.attached_lines.erase(line_states.deleted_lines);
    if (journal.state != JournalState::reserved) journal.ticket.reset();
    return journal;
}

std::string encode_journal(const Journal& journal) {
    std::string output(get_state_line(journal.state));
    if (journal.ticket)
        append_record(output, "ticket", journal.lock_number, journal.ticket->number, journal.ticket->holder);
    append_line_state_records(output, journal.files);
    if (journal.intent) {
        append_record(output, "fold", journal.intent->target_number, journal.intent->replaced_prefix.length,
                      journal.intent->replaced_prefix.hash);
        append_line_state_records(output, journal.intent->files);
    }
    return output;
}

void append_prefix_record(std::string& output, FileNumber file, const FilePrefix& prefix) {
    append_record(output, "file", file, prefix.length, prefix.hash, prefix.line_count, prefix.used_count,
                  prefix.bad_count);
}

void append_deleted_record(std::string& output, FileNumber file, const std::vector<uint64_t>& lines,
                           uint64_t event_count) {
    append_record(output, "gone", file, encode_run_lengths(lines), event_count);
}

void append_attached_record(std::string& output, FileNumber file, const std::vector<uint64_t>& lines) {
    append_record(output, "attached", file, encode_run_lengths(lines));
}

void append_cancelled_record(std::string& output, FileNumber file, const std::vector<uint64_t>& lines) {
    append_record(output, "cancelled", file, encode_run_lengths(lines));
}

void append_progress_record(std::string& output, FileNumber file, const std::vector<uint64_t>& lines,
                            const JobState& job_state) {
    append_record(output, "progress", file, job_state, encode_run_lengths(lines));
}

Journal parse_journal_or_warn(const QueueDirectory& queue, std::string_view text) {
    Journal journal = parse_journal(text, UINT32_MAX);
    // If the holder is alive, there has been no power cut since it wrote the journal.
    if (!are_events_durable(queue, journal.event_count) && !queue.state().is_byte_locked(ticket_liveness_byte)) {
        if (const uint64_t stored_count = count_stored_events(queue); stored_count < journal.event_count)
            journal = parse_journal(text, UINT32_MAX, stored_count);
    }
    if (journal.corruption) {
        queue.options().warn(
            fmt::format("corrupt record in {} at {}; no entry is lost, but finished entries may run again",
                        queue.state().get_child_path(journal_name), *journal.corruption));
    }
    return journal;
}

Journal read_journal(const QueueDirectory& queue) {
    const os::File file = queue.open_state_file(journal_name);
    if (!file) return {};
    Journal journal = parse_journal_or_warn(queue, file.read_text());
    if (!are_events_durable(queue, journal.event_count)) sync_last_log(queue);
    return journal;
}

Journal read_journal_header(const QueueDirectory& queue) {
    const os::File file = queue.open_state_file(journal_name);
    if (!file) return {};
    Journal header = parse_journal(file.read_text(0, 2048), 0);
    if (header.ticket)
        header.ticket->state =
            evaluate_holder_state(header.ticket->holder, os::now(), queue.state().is_byte_locked(ticket_liveness_byte));
    return {header.state, header.ticket, header.lock_number};
}

os::File write_journal(const QueueDirectory& queue, const MutexGuard& mutex, const Journal& journal) {
    mutex.assert_held(queue.state());
    // A worker rewrites its own journal under the update mutex; every other writer holds the queue mutex.
    assert(mutex.kind() == MutexKind::queue || mutex.kind() == MutexKind::update);
    return os::write_file_atomically(queue.state(), journal_name, encode_journal(journal));
}

void write_journal_state(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, JournalState state) {
    queue_mutex.assert_held(queue.state());
    if (const os::File file = queue.open_state_file(journal_name, os::OpenMode::write)) {
        file.write_at(0, get_state_line(state));
        file.sync();
    }
}

std::string encode_tombstones(std::vector<uint64_t> entry_ids, uint64_t event_count) {
    std::string records;
    for_each_file(std::move(entry_ids), [&](FileNumber file_number, const auto& line_numbers) {
        append_deleted_record(records, file_number, line_numbers, event_count);
    });
    return records;
}

std::string encode_attachments(std::vector<uint64_t> entry_ids) {
    std::string records;
    for_each_file(std::move(entry_ids), [&](FileNumber file_number, const auto& line_numbers) {
        append_attached_record(records, file_number, line_numbers);
    });
    return records;
}

std::string encode_cancellations(std::vector<uint64_t> entry_ids) {
    std::string records;
    for_each_file(std::move(entry_ids), [&](FileNumber file_number, const auto& line_numbers) {
        append_cancelled_record(records, file_number, line_numbers);
    });
    return records;
}

std::string encode_progress(std::vector<uint64_t> entry_ids, const JobState& job_state) {
    std::string records;
    for_each_file(std::move(entry_ids), [&](FileNumber file_number, const auto& line_numbers) {
        append_progress_record(records, file_number, line_numbers, job_state);
    });
    return records;
}

}  // namespace ctq::files
