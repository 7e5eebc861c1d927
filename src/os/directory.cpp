#include "os/directory.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <boost/filesystem/path.hpp>
#include <cstdio>

#include "os/permissions.hpp"
#include "os/system.hpp"

namespace ctq::os {

std::optional<Directory> Directory::open(const std::string& path) {
    File self(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), path);
    if (self) return Directory(std::move(self));
    if (errno != ENOENT) throw_errno("open the directory", path);
    return std::nullopt;
}

Directory Directory::open_or_create(const std::string& path) {
    if (auto existing = open(path)) return std::move(*existing);
    const boost::filesystem::path full_path(path);
    const Directory parent = open_or_create(full_path.has_parent_path() ? full_path.parent_path().string() : ".");
    const std::string name = full_path.filename().string();
    // A sticky parent such as /tmp is world-writable, so the new directory uses the umask instead of its permissions.
    if ((parent.file_.get_status().mode & S_ISVTX) != 0) {
        if (::mkdirat(parent.file_.descriptor(), name.c_str(), 0777) != 0 && errno != EEXIST)
            throw_errno("create", path);
        parent.sync();
    }
    return parent.create_subdirectory(name);
}

bool Directory::is_at_original_path() const {
    struct stat status{};
    return ::stat(path().c_str(), &status) == 0 && FileStatus::from_stat(status).is_same_file(file_.get_status());
}

std::vector<std::string> Directory::list_names() const {
    std::vector<std::string> names;
    alignas(dirent64) std::array<char, 4096> buffer;
    file_.rewind();
    while (const ssize_t size = ::getdents64(file_.descriptor(), buffer.data(), buffer.size())) {
        // A deleted directory reads as empty, as with readdir.
        if (size < 0 && errno == ENOENT) break;
        if (size < 0) throw_errno("list", path());
        for (const char* cursor = buffer.data(); cursor < buffer.data() + size;) {
            const auto* directory_entry = reinterpret_cast<const dirent64*>(cursor);
            const std::string_view name = directory_entry->d_name;
            if (name != "." && name != "..") names.emplace_back(name);
            cursor += directory_entry->d_reclen;
        }
    }
    return names;
}

std::optional<FileStatus> Directory::get_status(const std::string& name) const {
    struct stat status{};
    if (::fstatat(file_.descriptor(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0)
        return FileStatus::from_stat(status);
    if (errno != ENOENT) throw_errno("stat", get_child_path(name));
    return std::nullopt;
}

File Directory::open_child(const std::string& name, int flags) const {
    // O_NONBLOCK prevents blocking on a FIFO with this name.
    const auto open_with_flags = [&](int all_flags) {
        return retry_on_eintr([&] { return ::openat(file_.descriptor(), name.c_str(), all_flags); });
    };
    int descriptor = open_with_flags(flags | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK);
    // Another process has a lease on the file, which is therefore a regular one. The kernel has told it to give the
    // lease up, and revokes it after fs.lease-break-time.
    if (descriptor < 0 && errno == EWOULDBLOCK) descriptor = open_with_flags(flags | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor >= 0) return {descriptor, get_child_path(name)};
    if (errno == ELOOP || errno == ENOTDIR) {
        throw_error(
            ErrorKind::io,
            "cannot open {0}: expected a {1}, found a symlink or another type of file; replace it with the {1} itself",
            get_child_path(name), (flags & O_DIRECTORY) != 0 ? "directory" : "regular file");
    }
    if (errno != ENOENT) throw_errno("open", get_child_path(name));
    return {};
}

std::optional<Directory> Directory::open_subdirectory(const std::string& name) const {
    File child = open_child(name, O_RDONLY | O_DIRECTORY);
    return child ? std::optional(Directory(std::move(child))) : std::nullopt;
}

Directory Directory::create_subdirectory(const std::string& name) const {
    for (;;) {
        if (auto existing = open_subdirectory(name)) return std::move(*existing);
        const std::string temporary_name = make_temporary_name();
        // mkdirat sets the final mode, because a chmod by an account outside the group would clear the set-group-ID
        // bit.
        const mode_t mode = file_.get_status().mode & 0777;
        const mode_t saved_umask = ::umask(0);
        const int result = ::mkdirat(file_.descriptor(), temporary_name.c_str(), mode | 0700);
        ::umask(saved_umask);
        if (result != 0) throw_errno("create", get_child_path(name));
        try {
            const File new_directory = open_child(temporary_name, O_RDONLY | O_DIRECTORY);
            copy_permissions(file_, new_directory);
            new_directory.sync();
            publish_subdirectory(temporary_name, name);
        } catch (const Error&) {
            ::unlinkat(file_.descriptor(), temporary_name.c_str(), AT_REMOVEDIR);
            throw;
        }
        sync();
    }
}

/// Renames `temporary_name` to `name`, or removes it if `name` exists. A plain rename would replace an empty directory
/// that another process has just created and opened. On a file system without RENAME_NOREPLACE, the check and the
/// rename run under a flock of the parent, with which a stopped process can block the others.
void Directory::publish_subdirectory(const std::string& temporary_name, const std::string& name) const {
    if (::renameat2(file_.descriptor(), temporary_name.c_str(), file_.descriptor(), name.c_str(), RENAME_NOREPLACE) ==
        0)
        return;
    if (errno == EEXIST) return remove_all(temporary_name);
    const File lock_file = open_child(".", O_RDONLY | O_DIRECTORY);
    if (retry_on_eintr([&] { return ::flock(lock_file.descriptor(), LOCK_EX); }) != 0)
        throw_errno_for_feature("flock on directories", "lock", path());
    if (!get_status(name) &&
        ::renameat(file_.descriptor(), temporary_name.c_str(), file_.descriptor(), name.c_str()) == 0)
        return;
    if (const int error = errno; !get_status(name)) {
        errno = error;
        throw_errno("create", get_child_path(name));
    }
    ::unlinkat(file_.descriptor(), temporary_name.c_str(), AT_REMOVEDIR);
}

File Directory::open_file(const std::string& name, OpenMode mode) const {
    File child =
        open_child(name, mode == OpenMode::read ? O_RDONLY : O_RDWR | (mode == OpenMode::append ? O_APPEND : 0));
    if (child && !child.get_status().is_regular_file())
        throw_error(ErrorKind::io,
                    "cannot open {}: expected a regular file, found a directory or a special file; move it elsewhere",
                    child.path());
    return child;
}

Directory::LinkResult Directory::link_file(const std::string& name, const Directory& target_directory,
                                           const std::string& new_name) const {
    if (::linkat(file_.descriptor(), name.c_str(), target_directory.file_.descriptor(), new_name.c_str(), 0) == 0)
        return LinkResult::linked;
    if (errno != EEXIST && errno != ENOENT)
        throw_errno_for_feature("hard links", "create", target_directory.get_child_path(new_name));
    return errno == EEXIST ? LinkResult::target_exists : LinkResult::source_missing;
}

bool Directory::link_unnamed_file(const File& unnamed_file, const std::string& name) const {
    return ::linkat(AT_FDCWD, unnamed_file.get_proc_path().c_str(), file_.descriptor(), name.c_str(),
                    AT_SYMLINK_FOLLOW) == 0;
}

void Directory::rename_file(const std::string& name, const Directory& target_directory,
                            const std::string& new_name) const {
    if (::renameat(file_.descriptor(), name.c_str(), target_directory.file_.descriptor(), new_name.c_str()) != 0) {
        throw_errno("replace", target_directory.get_child_path(new_name));
    }
}

void Directory::remove_file(const std::string& name) const {
    if (::unlinkat(file_.descriptor(), name.c_str(), 0) != 0 && errno != ENOENT)
        throw_errno("remove", get_child_path(name));
}

void Directory::remove_all(const std::string& name) const {
    const auto child_status = get_status(name);
    const auto subdirectory = child_status && child_status->is_directory() ? open_subdirectory(name) : std::nullopt;
    if (!subdirectory) return remove_file(name);
    for (const std::string& child_name : subdirectory->list_names()) subdirectory->remove_all(child_name);
    if (::unlinkat(file_.descriptor(), name.c_str(), AT_REMOVEDIR) != 0 && errno != ENOENT)
        throw_errno("remove", get_child_path(name));
}

void Directory::sync_parent() const {
    const File parent(::openat(file_.descriptor(), "..", O_RDONLY | O_CLOEXEC), get_child_path(".."));
    if (parent && retry_on_eintr([&] { return ::fsync(parent.descriptor()); }) != 0 && errno != EROFS &&
        errno != EINVAL) {
        throw_errno("sync", parent.path());
    }
}

AtomicFile::AtomicFile(const Directory& staging_directory, std::string temporary_name, const File& reference)
    : staging_directory_(staging_directory), name_(std::move(temporary_name)) {
    staging_directory.remove_file(name_);
    const int descriptor = retry_on_eintr([&] {
        return ::openat(staging_directory.file().descriptor(), name_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                        0600);
    });
    if (descriptor < 0) throw_errno("create", staging_directory.get_child_path(name_));
    file_ = File(descriptor, staging_directory.get_child_path(name_));
    copy_permissions(reference, file_);
}

AtomicFile::~AtomicFile() {
    if (!is_published_) ::unlinkat(staging_directory_.file().descriptor(), name_.c_str(), 0);
}

File AtomicFile::commit_by_rename(const Directory& directory, const std::string& name) {
    file_.sync();
    staging_directory_.rename_file(name_, directory, name);
    is_published_ = true;
    directory.sync();
    file_.set_path(directory.get_child_path(name));
    return std::move(file_);
}

bool AtomicFile::commit_by_link(const Directory& directory, const std::string& name) {
    file_.sync();
    const bool is_linked = staging_directory_.link_file(name_, directory, name) == Directory::LinkResult::linked;
    staging_directory_.remove_file(name_);
    is_published_ = true;
    directory.sync();
    return is_linked;
}

File write_file_atomically(const Directory& directory, const std::string& name, std::string_view content) {
    AtomicFile atomic_file(directory, name + ".new", directory.file());
    atomic_file.file().write_at(0, content);
    return atomic_file.commit_by_rename(directory, name);
}

std::string make_temporary_name() {
    return fmt::format(".ctq-{:016x}", generate_random_number());
}

}  // namespace ctq::os
