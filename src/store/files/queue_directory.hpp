#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "ctq/store.hpp"
#include "store/files/state_directory.hpp"

namespace ctq::files {

/// The N of `queueN` and `lockN`.
using FileNumber = uint32_t;

inline std::string get_queue_file_name(FileNumber file_number) {
    return "queue" + std::to_string(file_number);
}
inline std::string get_lock_file_name(FileNumber file_number) {
    return "lock" + std::to_string(file_number);
}

/// The creator of a `lockN`. ctq's lock files are hard links to a marker file in `.ctq`, so they are created atomically
/// and identify their kind.
enum class LockKind {
    none,
    dspace,
    reader,  ///< no line is appended under this lock
    writer,  ///< if this lock is stale, the last line of the file may be truncated
};

/// The status of `queueN` and `lockN` for one N.
struct QueueFileInfo {
    bool has_file = false;
    uint64_t size = 0;
    uint64_t inode = 0;
    Time modified_at;
    LockKind lock = LockKind::none;
    /// The file belongs to another user, and the directory's owner cannot write to it.
    bool is_inaccessible = false;
    /// Modification time of the lock file. Valid only if `lock` is `LockKind::dspace`.
    Time locked_since;

    bool is_locked_by_ctq() const { return lock == LockKind::reader || lock == LockKind::writer; }
    bool operator==(const QueueFileInfo&) const = default;
};

using QueueFileMap = std::map<FileNumber, QueueFileInfo>;

/// Returns the lowest number that has neither a queue file nor a DSpace lock. DSpace's reader stops there.
FileNumber find_first_gap(const QueueFileMap& file_map);

/// True for `queueN` and `lockN`.
bool is_protocol_file_name(std::string_view name);
bool is_queue_name(const std::string& name);
/// Returns whether `name` is a valid queue name and a subdirectory of `root`.
bool is_queue(const os::Directory& root, const std::string& name);

/// An open queue directory and its `.ctq`. The `options` passed to its factories must outlive it.
class QueueDirectory {
public:
    /// Opens the queue for reading. Returns `std::nullopt` if it does not exist.
    static std::optional<QueueDirectory> open(const os::Directory& root, const std::string& name,
                                              const StoreOptions& options);
    /// Opens the queue for writing, and creates its directory and `.ctq` if necessary.
    static QueueDirectory open_or_create(const os::Directory& root, const std::string& name,
                                         const StoreOptions& options);

    /// Returns the same queue with separate file descriptors, for reading.
    QueueDirectory reopen_read_only() const;
    /// The same for writing. It creates `.ctq` if necessary, and upgrades an older format version.
    QueueDirectory reopen_for_writing() const;

    const std::string& name() const { return name_; }
    const os::Directory& directory() const { return directory_; }
    const StoreOptions& options() const { return *options_; }
    bool has_state() const { return state_.has_value(); }
    const StateDirectory& state() const { return state_.value(); }
    void disable_blocking() { state_.value().disable_blocking(); }
    /// Opens `.ctq/name`. Returns a closed file if it does not exist.
    os::File open_state_file(const std::string& name, os::OpenMode mode = os::OpenMode::read) const;

    QueueFileMap list_files() const;

    /// Creates `lockN` as a lock of `kind`. Returns false if it already exists.
    bool try_create_lock(const QueueMutexGuard& queue_mutex, FileNumber file_number, LockKind kind) const;
    /// Opens `queueN`, and creates it if necessary. The caller holds `lockN`.
    os::File open_or_create_file(const QueueMutexGuard& queue_mutex, FileNumber file_number, os::OpenMode mode) const;
    /// Copies the directory's owner and permissions to an inaccessible `queueN`, if this user is root or owns the file.
    void repair_permissions(const QueueMutexGuard& queue_mutex, FileNumber file_number) const;
    /// Name in `.ctq` of the temporary file that becomes a queue file. The queue mutex ensures that there is at most
    /// one.
    static constexpr const char* temp_file_name = "queue.new";

private:
    QueueDirectory(std::string name, os::Directory directory, std::optional<StateDirectory> state,
                   const StoreOptions& options)
        : name_(std::move(name)), directory_(std::move(directory)), state_(std::move(state)), options_(&options) {}
    LockKind get_lock_kind(const std::string& lock_name, const os::FileStatus& status) const;

    std::string name_;
    os::Directory directory_;
    std::optional<StateDirectory> state_;
    const StoreOptions* options_;
};

}  // namespace ctq::files
