#include "store/files/queue_directory.hpp"

#include <unistd.h>

#include "entry/syntax.hpp"
#include "os/permissions.hpp"
#include "util/text.hpp"

namespace ctq::files {
namespace {

struct LockMarker {
    const char* name;
    std::string_view text;
};

LockMarker get_lock_marker(LockKind kind) {
    return kind == LockKind::writer ? LockMarker{"writer", "ctq writer\n"} : LockMarker{"reader", "ctq reader\n"};
}

/// Parses the number that follows `prefix` in `name`. Accepts only DSpace's spelling: a Java int without leading zeros.
std::optional<FileNumber> parse_file_number(std::string_view name, std::string_view prefix) {
    if (!name.starts_with(prefix)) return std::nullopt;
    name.remove_prefix(prefix.size());
    const auto file_number = parse_number<FileNumber>(name);
    return file_number <= FileNumber{INT32_MAX} && (name == "0" || !name.starts_with('0')) ? file_number : std::nullopt;
}

}  // namespace

FileNumber find_first_gap(const QueueFileMap& file_map) {
    FileNumber next_number = 0;
    for (const auto& [file_number, file_info] : file_map) {
        if (file_number == next_number && (file_info.has_file || file_info.lock == LockKind::dspace)) ++next_number;
    }
    return next_number;
}

bool is_protocol_file_name(std::string_view name) {
    return parse_file_number(name, "queue") || parse_file_number(name, "lock");
}

bool is_queue_name(const std::string& name) {
    return validate_queue_name(name) && name != "lost+found";
}

bool is_queue(const os::Directory& root, const std::string& name) {
    const auto status = is_queue_name(name) ? root.get_status(name) : std::nullopt;
    return status && status->is_directory();
}

std::optional<QueueDirectory> QueueDirectory::open(const os::Directory& root, const std::string& name,
                                                   const StoreOptions& options) {
    auto directory = root.open_subdirectory(name);
    if (!directory) return std::nullopt;
    auto state = StateDirectory::open(*directory, options.warn);
    return QueueDirectory(name, std::move(*directory), std::move(state), options);
}

QueueDirectory QueueDirectory::open_or_create(const os::Directory& root, const std::string& name,
                                              const StoreOptions& options) {
    os::Directory directory = root.create_subdirectory(name);
    StateDirectory state = StateDirectory::open_or_create(directory, options.warn);
    return {name, std::move(directory), std::move(state), options};
}

QueueDirectory QueueDirectory::reopen_for_writing() const {
    return {name_, directory_.open_subdirectory(".").value(),
            StateDirectory::open_or_create(directory_, options_->warn), *options_};
}

QueueDirectory QueueDirectory::reopen_read_only() const {
    return {name_, directory_.open_subdirectory(".").value(), StateDirectory::open(directory_, ignore), *options_};
}

os::File QueueDirectory::open_state_file(const std::string& name, os::OpenMode mode) const {
    return state_ ? state_->open_file(name, mode) : os::File();
}

LockKind QueueDirectory::get_lock_kind(const std::string& lock_name, const os::FileStatus& status) const {
    if (!status.is_regular_file()) return LockKind::dspace;
    for (const LockKind kind : {LockKind::reader, LockKind::writer}) {
        const auto marker = state_ ? state_->get_status(get_lock_marker(kind).name) : std::nullopt;
        if (marker && marker->inode == status.inode) return kind;
    }
    if (status.size == 0) return LockKind::dspace;
    // The marker was deleted or the directory was copied, so only the content identifies the lock.
    const os::File file = directory_.open_file(lock_name, os::OpenMode::read);
    if (!file) return LockKind::none;
    const std::string text = file.read_text(0, 16);
    if (text == get_lock_marker(LockKind::reader).text) return LockKind::reader;
    return text == get_lock_marker(LockKind::writer).text ? LockKind::writer : LockKind::dspace;
}

void QueueDirectory::repair_permissions(const QueueMutexGuard& queue_mutex, FileNumber file_number) const {
    queue_mutex.assert_held(state());
    const auto status = directory_.get_status(get_queue_file_name(file_number));
    // A file with a second hard link could be any file on the file system, so its permissions must not be changed.
    if (!status || status->link_count != 1 || (::geteuid() != 0 && ::geteuid() != status->owner)) return;
    const os::File file = directory_.open_file(get_queue_file_name(file_number), os::OpenMode::read);
    if (file && file.get_status().is_same_file(*status)) os::copy_permissions(directory_.file(), file);
}

QueueFileMap QueueDirectory::list_files() const {
    QueueFileMap file_map;
    const os::FileStatus directory_status = directory_.file().get_status();
    for (const std::string& name : directory_.list_names()) {
        const auto file_number = parse_file_number(name, "queue");
        const auto lock_number = parse_file_number(name, "lock");
        const auto status = file_number || lock_number ? directory_.get_status(name) : std::nullopt;
        if (!status) continue;
        QueueFileInfo& file_info = file_map[file_number ? *file_number : *lock_number];
        if (lock_number) {
            file_info.lock = get_lock_kind(name, *status);
            if (file_info.lock == LockKind::dspace) file_info.locked_since = status->modified_at;
        } else if (status->is_regular_file()) {
            file_info.has_file = true;
            file_info.size = status->size;
            file_info.inode = status->inode;
            file_info.modified_at = status->modified_at;
            file_info.is_inaccessible =
                status->owner != directory_status.owner && directory_status.owner != 0 && (status->mode & 022) == 0;
        } else {
            throw_error(ErrorKind::io,
                        "cannot open {}: expected a regular file, found a symlink or another file type; move it out of "
                        "the queue directory",
                        directory_.get_child_path(name));
        }
    }
    return file_map;
}

bool QueueDirectory::try_create_lock(const QueueMutexGuard& queue_mutex, FileNumber file_number, LockKind kind) const {
    queue_mutex.assert_held(state());
    const LockMarker marker = get_lock_marker(kind);
    auto link_result = state().link_file(marker.name, directory_, get_lock_file_name(file_number));
    if (link_result == os::Directory::LinkResult::source_missing) {
        os::write_file_atomically(state(), marker.name, marker.text);
        link_result = state().link_file(marker.name, directory_, get_lock_file_name(file_number));
    }
    if (link_result == os::Directory::LinkResult::source_missing)
        os::throw_errno("create", directory_.get_child_path(get_lock_file_name(file_number)));
    return link_result == os::Directory::LinkResult::linked;
}

os::File QueueDirectory::open_or_create_file(const QueueMutexGuard& queue_mutex, FileNumber file_number,
                                             os::OpenMode mode) const {
    queue_mutex.assert_held(state());
    for (;;) {
        if (os::File file = directory_.open_file(get_queue_file_name(file_number), mode)) return file;
        os::AtomicFile(state(), temp_file_name, directory_.file())
            .commit_by_link(directory_, get_queue_file_name(file_number));
    }
}

}  // namespace ctq::files
