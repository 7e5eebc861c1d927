#include "store/files/queue_export.hpp"

#include <algorithm>
#include <array>

#include "os/system.hpp"
#include "queue/history_export.hpp"
#include "store/files/delayed_entries.hpp"
#include "store/files/history_files.hpp"
#include "store/files/scan.hpp"
#include "store/files/side_files.hpp"

// An export takes no lock. It opens all files of a queue and notes their sizes, and repeats that until no change that
// spans several files has overlapped with it. Such an attempt reads little, so it succeeds between the changes of a
// busy queue. A worker's appends to the history and the journal need not pause: the history is cut back to the outcomes
// that the journal has.

namespace ctq::files {
namespace {

/// How long an export waits for a moment in which no mutex is held. After that it accepts an unfinished change, which
/// appears as it would after a kill of its process.
constexpr Duration quiescence_timeout = 10s;

/// A private copy of the delayed files, which are too many to keep open, and are deleted when they are due.
class DelayedEntriesCopy {
public:
    /// Copies the files that are new. Returns false if a file of the previous call has been removed or rewritten.
    bool update_copy(const QueueDirectory& queue) {
        const std::map<std::string, uint64_t> sizes = list_delayed_file_sizes(queue);
        const size_t outdated_count = std::erase_if(copies_, [&](const auto& name_and_copy) {
            const auto size = sizes.find(name_and_copy.first);
            return size == sizes.end() || size->second != name_and_copy.second.original_size;
        });
        for (const auto& [name, size] : sizes) {
            if (!copies_.contains(name)) copies_[name] = copy_file(queue, name, size);
        }
        return outdated_count == 0;
    }

    void export_entries(QueueSink& sink) const {
        Block block;
        for (const auto& [name, copy] : copies_) {
            for (EntryReader reader(file_.make_range_source(copy.begin, copy.end)); reader.read_block(block);) {
                for (ScannedEntry& scanned : block.entries) {
                    scanned.is_delayed = true;
                    scanned.enqueued_at = copy.due_at;
                }
                sink.add_entries(block.entries);
            }
        }
    }

private:
    struct FileCopy {
        uint64_t original_size = 0;
        /// The range of its lines in `file_`.
        uint64_t begin = 0;
        uint64_t end = 0;
        Time due_at;
    };

    FileCopy copy_file(const QueueDirectory& queue, const std::string& name, uint64_t size) {
        if (!file_) file_ = os::File::create_temporary();
        FileCopy copy{size, file_.size(), file_.size()};
        scan_delayed_file(queue, name, [&](std::span<ScannedEntry> block) {
            std::string lines;
            for (const ScannedEntry& scanned : block) {
                lines.append(scanned.entry.line()).push_back('\n');
                copy.due_at = std::max(scanned.enqueued_at, epoch + 1ms);
            }
            file_.write_at(copy.end, lines);
            copy.end += lines.size();
            return true;
        });
        return copy;
    }

    os::File file_;
    std::map<std::string, FileCopy> copies_;
};

/// The open files of a queue, and their sizes at one time.
struct QueueCut {
    QueueSnapshot snapshot;
    os::File journal;
    /// The journal's first line, which is overwritten in place.
    std::string journal_state_line;
    uint64_t journal_size = 0;
    Source failed_list;
    Source rejected_list;
    std::optional<Time> paused_until;
    HistorySnapshot history;
};

bool is_any_mutex_held(const QueueDirectory& queue) {
    constexpr std::array mutex_bytes{queue_mutex_byte, failed_list_mutex_byte, history_mutex_byte, update_mutex_byte};
    return queue.has_state() &&
           std::ranges::any_of(mutex_bytes, [&](uint64_t byte) { return queue.state().is_byte_locked(byte); });
}

std::pair<uint64_t, uint64_t> get_list_version(const QueueDirectory& queue, SideList list) {
    const auto status = queue.has_state() ? queue.state().get_status(get_list_file_name(list)) : std::nullopt;
    return status ? std::pair(status->inode, status->size) : std::pair<uint64_t, uint64_t>();
}

/// Every command that records events moves the head before it changes anything else.
uint64_t count_durable_events(const QueueDirectory& queue) {
    const auto head = queue.has_state() ? read_history_head(queue.state()) : std::nullopt;
    return head ? head->position.event_count : 0;
}

std::optional<QueueCut> try_cut_queue(const QueueDirectory& queue, HistoryStorage& storage, bool needs_quiescence) {
    const auto get_list_versions = [&] {
        return std::pair(get_list_version(queue, SideList::failed), get_list_version(queue, SideList::rejected));
    };
    const uint64_t durable_event_count = count_durable_events(queue);
    const auto list_versions = get_list_versions();
    if (needs_quiescence && is_any_mutex_held(queue)) return std::nullopt;

    QueueCut cut;
    cut.journal = queue.open_state_file(journal_name);
    if (cut.journal) {
        cut.journal_size = cut.journal.size();
        cut.journal_state_line = cut.journal.read_text(0, std::min(cut.journal_size, journal_state_line_bytes));
    }
    auto snapshot = try_open_snapshot(queue, cut.journal);
    if (!snapshot) return std::nullopt;
    cut.snapshot = std::move(*snapshot);
    cut.failed_list = read_list(queue, SideList::failed);
    cut.rejected_list = read_list(queue, SideList::rejected);
    if ((needs_quiescence && is_any_mutex_held(queue)) || get_list_versions() != list_versions) return std::nullopt;

    cut.history = take_history_snapshot(storage);
    if (count_durable_events(queue) != durable_event_count) return std::nullopt;
    if (!queue.has_state() && queue.reopen_read_only().has_state()) return std::nullopt;
    cut.paused_until = read_pause_deadline(queue);
    return cut;
}

/// Reopens `queue` if another process has given it a state directory.
QueueCut cut_queue(QueueDirectory& queue, DelayedEntriesCopy& delayed_entries) {
    const auto deadline = os::SteadyClock::now() + quiescence_timeout;
    for (delayed_entries.update_copy(queue);; os::sleep_for(500us)) {
        if (!queue.has_state()) queue = queue.reopen_read_only();
        auto cut = try_cut_queue(queue, *open_history(queue.reopen_read_only()), os::SteadyClock::now() < deadline);
        if (cut && delayed_entries.update_copy(queue)) return std::move(*cut);
    }
}

/// Applies the journal to the entries, and removes from the history the outcomes of the live worker whose entries are
/// still pending by that journal.
void apply_cut_journal(const QueueDirectory& queue, QueueCut& cut) {
    if (cut.journal) {
        const uint64_t offset = cut.journal_state_line.size();
        apply_journal_text(queue, cut.snapshot,
                           cut.journal_state_line + cut.journal.read_text(offset, cut.journal_size - offset));
    }
    const QueueSnapshot& snapshot = cut.snapshot;
    advance_snapshot_head(cut.history, [&](const Event& event) {
        return snapshot.worker_since && event.time >= *snapshot.worker_since &&
               event.sequence > snapshot.journal_event_count && event.is_task_outcome() &&
               event.entry_state != EntryState::pending && event.parent_object.empty();
    });
}

void export_pending_entries(QueueSnapshot& snapshot, QueueSink& sink) {
    const auto export_block = [&](std::span<ScannedEntry> block) {
        for (ScannedEntry& scanned : block) {
            if (scanned.enqueued_at == infinite_future && !scanned.entry.get_submit_time())
                scanned.enqueued_at = snapshot.files.at(get_file_number(scanned.id)).modified_at;
        }
        sink.add_entries(block);
        return true;
    };
    const auto reject_range = [&](const os::File& file, uint64_t begin, uint64_t end) {
        copy_all(file.make_range_source(begin, end),
                 [&](std::string_view bytes) { sink.append_to_list(SideList::rejected, bytes); });
        sink.append_to_list(SideList::rejected, "\n");
    };
    scan_snapshot(snapshot, export_block, [&](FileNumber file_number, const InvalidLine& line) {
        reject_range(snapshot.files.at(file_number).file, line.offset, line.offset + line.length);
    });
    for (const auto& [file_number, file] : snapshot.files) {
        if (file.has_torn_write && file.file.size() > file.size) reject_range(file.file, file.size, file.file.size());
    }
}

}  // namespace

void export_queue(QueueDirectory queue, QueueSink& sink) {
    DelayedEntriesCopy delayed_entries;
    QueueCut cut = cut_queue(queue, delayed_entries);
    load_enqueue_times(queue, cut.snapshot);
    apply_cut_journal(queue, cut);

    sink.begin_queue({queue.name(), cut.paused_until, cut.history.index, cut.history.pruned_entry_filter});
    export_segments(queue.name(), *open_history(queue.reopen_read_only()), cut.history, sink);
    copy_all(cut.failed_list, [&](std::string_view bytes) { sink.append_to_list(SideList::failed, bytes); });
    copy_all(cut.rejected_list, [&](std::string_view bytes) { sink.append_to_list(SideList::rejected, bytes); });
    export_pending_entries(cut.snapshot, sink);
    delayed_entries.export_entries(sink);
    std::vector<StateProblem> problems;
    if (queue.has_state()) find_delayed_problems(queue, problems);
    for (const StateProblem& problem : problems) sink.append_to_list(SideList::rejected, problem.description + "\n");
    sink.end_queue();
}

}  // namespace ctq::files
