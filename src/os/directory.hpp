#pragma once

#include <optional>
#include <string>
#include <vector>

#include "os/file.hpp"

namespace ctq::os {

enum class OpenMode {
    read,
    write,
    append,  ///< O_RDWR with O_APPEND
};

/// An open directory. Each `name` is resolved relative to its descriptor, and symlinks are not followed. A new child
/// gets the directory's group and permissions, and under root its owner, before it becomes visible.
class Directory {
public:
    /// Follows symlinks in `path`. Returns `nullopt` if the directory does not exist.
    static std::optional<Directory> open(const std::string& path);
    /// Like `open`, but first creates and syncs any missing components of `path`.
    static Directory open_or_create(const std::string& path);

    const File& file() const { return file_; }
    const std::string& path() const { return file_.path(); }
    std::string get_child_path(const std::string& name) const { return path() + "/" + name; }

    /// True if `path()` still resolves to this directory's inode.
    bool is_at_original_path() const;
    std::vector<std::string> list_names() const;
    std::optional<FileStatus> get_status(const std::string& name) const;
    std::optional<Directory> open_subdirectory(const std::string& name) const;
    /// Opens the subdirectory `name`. If it is missing, creates it and syncs this directory.
    Directory create_subdirectory(const std::string& name) const;
    /// Returns a closed `File` if `name` does not exist. Throws if it is not a regular file.
    File open_file(const std::string& name, OpenMode mode) const;

    enum class LinkResult { linked, target_exists, source_missing };
    /// Creates the hard link `new_name` in `target_directory` to the file `name`.
    LinkResult link_file(const std::string& name, const Directory& target_directory, const std::string& new_name) const;
    /// Links `unnamed_file`, from `File::create_unnamed`, into this directory as `name`. Returns false on any failure.
    bool link_unnamed_file(const File& unnamed_file, const std::string& name) const;
    void rename_file(const std::string& name, const Directory& target_directory, const std::string& new_name) const;
    /// Does nothing if `name` does not exist.
    void remove_file(const std::string& name) const;
    /// Removes `name` recursively.
    void remove_all(const std::string& name) const;
    void sync() const { file_.sync(); }
    /// Syncs the parent, which makes this directory's entry durable. Does nothing if the parent is unreadable or
    /// read-only.
    void sync_parent() const;

private:
    explicit Directory(File self) : file_(std::move(self)) {}
    void publish_subdirectory(const std::string& temporary_name, const std::string& name) const;
    File open_child(const std::string& name, int flags) const;

    File file_;
};

/// A file that is written under a temporary name and then published atomically. The destructor removes it unless it was
/// committed.
class AtomicFile {
public:
    /// The caller must have exclusive use of `temporary_name`: an existing file of that name is stale, and is removed.
    /// The new file copies the permissions of `reference`, a file or a directory.
    AtomicFile(const Directory& staging_directory, std::string temporary_name, const File& reference);
    AtomicFile(const AtomicFile&) = delete;
    AtomicFile& operator=(const AtomicFile&) = delete;
    ~AtomicFile();

    const File& file() const { return file_; }

    /// Syncs the file, renames it to `name`, which it replaces, and syncs `directory`. Returns the open file.
    File commit_by_rename(const Directory& directory, const std::string& name);
    /// Like `commit_by_rename`, but replaces nothing: returns false if `name` exists or the temporary file has been
    /// removed.
    bool commit_by_link(const Directory& directory, const std::string& name);

private:
    const Directory& staging_directory_;
    std::string name_;
    File file_;
    bool is_published_ = false;
};

/// Replaces `name` with `content` atomically and durably, through the temporary file `NAME.new`.
File write_file_atomically(const Directory& directory, const std::string& name, std::string_view content);

/// Returns a random file name, which needs no coordination with other processes.
std::string make_temporary_name();

}  // namespace ctq::os
