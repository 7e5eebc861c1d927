#include "store/files/queue_import.hpp"

#include "os/permissions.hpp"
#include "os/spool.hpp"
#include "store/files/delayed_entries.hpp"
#include "store/files/disk_reserve.hpp"
#include "store/files/enqueue_times.hpp"
#include "store/files/history_files.hpp"
#include "store/files/journal.hpp"
#include "store/files/side_files.hpp"
#include "util/text.hpp"

namespace ctq::files {
namespace {

constexpr const char* staging_directory_name = "import";

/// Writes one queue that no other process can see. Its content is durable after `finish`.
class StagedQueue {
public:
    StagedQueue(QueueDirectory queue, QueueHeader header) : queue_(std::move(queue)), header_(std::move(header)) {}

    void add_segment(uint64_t number, const Segment& segment) const { stage_segment(queue_.state(), number, segment); }

    void add_entries(std::span<const ScannedEntry> entries) {
        for (const ScannedEntry& scanned : entries) {
            if (scanned.is_delayed) {
                add_delayed_entry(scanned);
            } else {
                add_pending_entry(scanned);
            }
        }
        write_pending_lines();
    }

    void append_to_list(SideList list, std::string_view bytes) const {
        const os::File file = queue_.state().open_or_create_file(get_list_file_name(list));
        file.write_at(file.size(), bytes);
    }

    void finish_queue() {
        write_delayed_entries();
        append_transaction_.commit();
        line_states_.prefix.hash = content_hash_.get_digest();
        line_states_.prefix.used_count = line_states_.prefix.line_count;
        if (line_states_.has_line_states()) write_journal(queue_, queue_mutex_, {.files = {{0, line_states_}}});
        replace_enqueue_ranges(queue_, queue_mutex_, enqueue_ranges_.take_ranges());
        grow_drain_reserve(queue_, queue_mutex_, line_states_.prefix.length);

        for (const SideList list : {SideList::failed, SideList::rejected}) {
            const os::File file = queue_.open_state_file(get_list_file_name(list));
            if (file) file.sync();
            if (file && list == SideList::failed) save_min_size(queue_, get_list_file_name(list), file.size());
        }
        if (header_.paused_until) write_pause_deadline(queue_, queue_mutex_, header_.paused_until);
        finish_staged_history(queue_, header_.history, header_.pruned_entry_filter);
        queue_.state().sync();
        queue_.directory().sync();
    }

private:
    void add_pending_entry(const ScannedEntry& scanned) {
        if (scanned.enqueued_at != enqueued_at_) write_pending_lines();
        enqueued_at_ = scanned.enqueued_at;
        pending_lines_.append(scanned.entry.line()).push_back('\n');
        const uint64_t line_number = line_states_.prefix.line_count++;
        if (scanned.job_state != nullptr) line_states_.job_states.emplace(line_number, *scanned.job_state);
        if (scanned.is_attached) line_states_.attached_lines.insert(line_number);
        if (scanned.is_cancelled) line_states_.cancelled_lines.insert(line_number);
    }

    void write_pending_lines() {
        if (pending_lines_.empty()) return;
        append_transaction_.write(pending_lines_);
        content_hash_.add_bytes(pending_lines_);
        enqueue_ranges_.add_bytes(pending_lines_, enqueued_at_);
        line_states_.prefix.length += pending_lines_.size();
        pending_lines_.clear();
    }

    void add_delayed_entry(const ScannedEntry& scanned) {
        if (scanned.enqueued_at != due_at_) write_delayed_entries();
        due_at_ = scanned.enqueued_at;
        delayed_lines_.add_line(scanned.entry.line());
    }

    void write_delayed_entries() {
        if (delayed_lines_.line_count() == 0) return;
        EnqueuePayload payload = delayed_lines_.make_payload();
        payload.due_at = due_at_;
        add_delayed_entries(queue_, queue_mutex_, payload);
        delayed_lines_ = os::Spool();
    }

    const QueueDirectory queue_;
    const QueueHeader header_;
    const QueueMutexGuard queue_mutex_ = queue_.state().lock_queue();
    const os::File queue_file_ = queue_.open_or_create_file(queue_mutex_, 0, os::OpenMode::append);
    os::AppendTransaction append_transaction_{queue_file_, 0};
    StreamingHash content_hash_;
    LineStates line_states_;
    EnqueueRangeBuilder enqueue_ranges_{0, 0};
    /// Lines that are not written yet, and their common enqueue time.
    std::string pending_lines_;
    Time enqueued_at_ = infinite_future;
    /// The same for delayed entries.
    os::Spool delayed_lines_;
    Time due_at_;
};

/// The staging directory, with the lock that makes this process its only user.
struct StagingArea {
    StagingArea(const std::string& path, const WarningHandler& warn)
        : root(os::Directory::open_or_create(path)),
          state(StateDirectory::open_or_create(root, warn)),
          lock(state.lock_key(staging_directory_name)),
          directory(state.create_subdirectory(staging_directory_name)) {
        remove_staged_queues();
    }

    void remove_staged_queues() const {
        for (const std::string& name : directory.list_names()) directory.remove_all(name);
    }

    os::Directory root;
    StateDirectory state;
    KernelLock lock;
    os::Directory directory;
};

class FileImportTransaction final : public ImportTransaction {
public:
    FileImportTransaction(std::string directory, const StoreOptions& options)
        : directory_(std::move(directory)), options_(options) {}
    FileImportTransaction(const FileImportTransaction&) = delete;
    FileImportTransaction& operator=(const FileImportTransaction&) = delete;
    ~FileImportTransaction() override {
        try {
            if (staging_) staging_->remove_staged_queues();
        } catch (const std::exception& error) {
            options_.warn(error.what());
        }
    }

    void begin_queue(const QueueHeader& header) override {
        if (!is_queue_name(header.name))
            throw_error(ErrorKind::invalid_data, "invalid queue name {}: it is reserved", quote(header.name));
        if (!staging_) staging_.emplace(directory_, options_.warn);
        const auto replaced_directory = staging_->root.open_subdirectory(header.name);
        if (replaced_directory) check_no_foreign_files(*replaced_directory);
        // The files inherit these permissions.
        os::copy_permissions(replaced_directory ? replaced_directory->file() : staging_->root.file(),
                             staging_->directory.create_subdirectory(header.name).file());
        queue_.emplace(QueueDirectory::open_or_create(staging_->directory, header.name, options_), header);
    }
    void add_segment(uint64_t number, const Segment& segment) override { queue_.value().add_segment(number, segment); }
    void add_entries(std::span<const ScannedEntry> entries) override { queue_.value().add_entries(entries); }
    void append_to_list(SideList list, std::string_view bytes) override { queue_.value().append_to_list(list, bytes); }
    void end_queue() override {
        queue_.value().finish_queue();
        queue_.reset();
    }

    void publish_queue(const std::string& queue) override {
        // This fails if another process has created the queue meanwhile, because its directory is not empty.
        staging_.value().directory.rename_file(queue, staging_.value().root, queue);
        staging_.value().root.sync();
    }
    /// `publish_queue` has already made each queue durable.
    void commit() override {}

private:
    /// The directory of an empty queue is replaced, which must not delete files that are not ctq's or DSpace's.
    static void check_no_foreign_files(const os::Directory& directory) {
        for (const std::string& name : directory.list_names()) {
            if (name.starts_with(state_directory_name) || is_protocol_file_name(name)) continue;
            throw_error(ErrorKind::usage,
                        "cannot import into {}: it contains the unrelated file {}; move that elsewhere",
                        directory.path(), quote(name));
        }
    }

    std::string directory_;
    const StoreOptions& options_;
    std::optional<StagingArea> staging_;
    std::optional<StagedQueue> queue_;
};

}  // namespace

std::unique_ptr<ImportTransaction> begin_import(std::string directory, const StoreOptions& options) {
    return std::make_unique<FileImportTransaction>(std::move(directory), options);
}

}  // namespace ctq::files
