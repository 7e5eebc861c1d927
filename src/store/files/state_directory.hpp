#pragma once

#include <cassert>
#include <cstdint>
#include <optional>

#include "ctq/store.hpp"
#include "os/directory.hpp"

namespace ctq::files {

inline constexpr const char* state_directory_name = ".ctq";

// Offsets of the locked bytes in a `format` file. Byte 1 is `ticket_liveness_byte`.
inline constexpr uint64_t queue_mutex_byte = 0;
inline constexpr uint64_t failed_list_mutex_byte = 2;
inline constexpr uint64_t history_mutex_byte = 3;
inline constexpr uint64_t update_mutex_byte = 4;

/// Owns the byte-range locks on one open `format` file. The destructor unlocks explicitly, because a child process may
/// have inherited the descriptor.
class KernelLock {
public:
    explicit KernelLock(os::File locked_file) : file_(std::move(locked_file)) {}
    KernelLock(KernelLock&&) = default;
    ~KernelLock() {
        if (file_) file_.unlock_all();
    }

    int descriptor() const { return file_.descriptor(); }
    bool is_locked() const { return static_cast<bool>(file_); }
    /// Unlocks the file and returns it, for reuse by the next lock.
    os::File release_file() {
        file_.unlock_all();
        return std::move(file_);
    }

private:
    os::File file_;
};

class StateDirectory;

enum class MutexKind { update, failed_list, queue, history };

/// Holds one mutex of a `StateDirectory`. A function that requires a mutex takes its guard as a parameter.
class MutexGuard : public KernelLock {
public:
    MutexKind kind() const { return kind_; }
    /// Asserts that this guard was acquired from `directory` and has not been released.
    void assert_held([[maybe_unused]] const StateDirectory& directory) const {
        assert(directory_ == &directory);
        assert(is_locked());
    }

protected:
    MutexGuard(os::File locked_file, const StateDirectory& directory, MutexKind kind)
        : KernelLock(std::move(locked_file)), directory_(&directory), kind_(kind) {}

private:
    [[maybe_unused]] const StateDirectory* directory_;
    MutexKind kind_;
};

/// A `MutexGuard` whose kind is checked at compile time. Only `StateDirectory` can create one.
template <MutexKind Kind>
class TypedMutexGuard : public MutexGuard {
    friend class StateDirectory;
    TypedMutexGuard(os::File locked_file, const StateDirectory& directory)
        : MutexGuard(std::move(locked_file), directory, Kind) {}
};

using UpdateMutexGuard = TypedMutexGuard<MutexKind::update>;
using FailedListMutexGuard = TypedMutexGuard<MutexKind::failed_list>;
using QueueMutexGuard = TypedMutexGuard<MutexKind::queue>;
using HistoryMutexGuard = TypedMutexGuard<MutexKind::history>;

/// Thrown in non-blocking mode when another process holds a mutex. The operation has changed nothing.
struct MutexBusyError : Error {
    explicit MutexBusyError(const std::string& path)
        : Error(ErrorKind::contention, fmt::format("cannot lock {}: another process holds the mutex", path)) {}
};

/// A `.ctq` directory with a supported format version. Bytes of its `format` file serve as mutexes and liveness locks.
/// The lock order is: update mutex, failed list mutex, queue mutex, history mutex.
class StateDirectory : public os::Directory {
public:
    /// Opens `.ctq` in `parent` read-only. Returns `std::nullopt` if it does not exist or holds no state yet. A lost
    /// `format` file is a warning.
    static std::optional<StateDirectory> open(const os::Directory& parent, const WarningHandler& warn);
    /// Opens or creates `.ctq` in `parent`, and upgrades an older format version. If `format` exists, `parent` is
    /// durable too.
    static StateDirectory open_or_create(const os::Directory& parent, const WarningHandler& warn);

    /// Describes a `format` file that is missing or corrupt. `open_or_create` repairs it.
    std::optional<std::string> find_format_problem() const;
    /// Returns false if `format` was deleted or replaced, as by a restore. Locks on it then exclude no other process.
    bool is_format_file_current() const;
    /// Returns false if this directory or its `format` file was deleted, moved or replaced.
    bool is_current() const { return is_at_original_path() && is_format_file_current(); }
    /// Opens `name` for writing, and creates it without a sync if necessary. The caller holds the mutex for `name`.
    os::File open_or_create_file(const std::string& name) const;

    /// Acquires the queue mutex, which serializes ctq's changes to the parent directory.
    QueueMutexGuard lock_queue() const;
    /// Acquires the failed list mutex. It is separate so that a slow rewrite of the list blocks no writer.
    FailedListMutexGuard lock_failed_list() const;
    /// Acquires the history mutex. `cached_file` is as for `acquire_liveness_lock`.
    HistoryMutexGuard lock_history(os::File cached_file = {}) const;
    /// Acquires the update mutex, which is held while pending entries are updated. A worker needs it to claim jobs and
    /// to replace the journal.
    UpdateMutexGuard lock_updates() const;
    /// Acquires the mutex for the shared state file `name`.
    KernelLock lock_key(std::string_view name) const;
    /// Makes the `lock_*` methods throw `MutexBusyError` after 3 ms instead of blocking.
    void disable_blocking() { is_blocking_ = false; }
    /// Returns the process that holds the queue mutex, if any.
    std::optional<MutexOwner> get_mutex_owner() const;

    /// Opens the `format` file again, as a separate owner of locks.
    os::File open_lock_file() const;
    /// Locks `byte`, blocking if necessary. `cached_file` may be a result of `KernelLock::release_file`, which saves an
    /// open.
    KernelLock acquire_liveness_lock(uint64_t byte, os::File cached_file = {}) const;
    bool is_byte_locked(uint64_t byte) const { return format_file_ && format_file_.is_locked(byte); }
    bool is_queue_locked() const { return is_byte_locked(queue_mutex_byte); }

private:
    StateDirectory(os::Directory directory, os::File format_file)
        : os::Directory(std::move(directory)), format_file_(std::move(format_file)) {}

    os::File lock_byte(uint64_t byte, os::File cached_file = {}) const;

    /// Closed if `open` found the file missing.
    os::File format_file_;
    bool is_blocking_ = true;
};

}  // namespace ctq::files
