#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "ctq/bytes.hpp"
#include "ctq/error.hpp"
#include "ctq/time.hpp"

namespace ctq::os {

/// Throws `ErrorKind::io` for the current `errno`, with the message "cannot OPERATION PATH: CAUSE".
[[noreturn]] void throw_errno(std::string_view operation, std::string_view path);

/// Like `throw_errno`, but names the required `feature` if `errno` means that the file system does not support it.
[[noreturn]] void throw_errno_for_feature(std::string_view feature, std::string_view operation, std::string_view path);

/// Invokes `call` until it succeeds or fails with an error other than EINTR, and returns its result.
template <class Call>
auto retry_on_eintr(Call call) {
    for (;;) {
        const auto result = call();
        if (result >= 0 || errno != EINTR) return result;
    }
}

struct FileStatus {
    uint64_t size = 0;
    uint64_t device = 0;
    uint64_t inode = 0;
    uint64_t link_count = 0;
    uid_t owner = 0;
    gid_t group = 0;
    mode_t mode = 0;
    Time modified_at;

    static FileStatus from_stat(const struct stat& status);
    bool is_same_file(const FileStatus& other) const { return device == other.device && inode == other.inode; }
    bool is_regular_file() const { return S_ISREG(mode); }
    bool is_directory() const { return S_ISDIR(mode); }
};

/// Owns a file descriptor, and keeps its path for error messages. A failed system call throws `ErrorKind::io`.
class File {
public:
    File() = default;
    File(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}
    File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}
    File& operator=(File other) noexcept;
    ~File();

    /// Opens `path` for reading, or standard input for "-". Throws `ErrorKind::not_found` if it does not exist.
    static File open_input(const std::string& path);
    /// Creates an unlinked file in the temporary directory.
    static File create_temporary();
    /// Creates an O_TMPFILE in `directory`, for `Directory::link_unnamed_file`. Returns a closed `File` on failure.
    static File create_unnamed(const std::string& directory);
    static File create_in_memory();

    explicit operator bool() const { return descriptor_ >= 0; }
    int descriptor() const { return descriptor_; }
    const std::string& path() const { return path_; }
    /// Returns a path under /proc through which other processes of this account can open the file.
    std::string get_proc_path() const;
    /// Clears FD_CLOEXEC, so that the descriptor stays open across exec.
    void make_inheritable() const;
    void make_private() const;
    void set_path(std::string path) { path_ = std::move(path); }
    FileStatus get_status() const;
    uint64_t size() const { return get_status().size; }

    /// Reads at the file position, and blocks until there is data. Returns 0 at the end of the file.
    size_t read(std::span<char> buffer) const;
    void rewind() const;
    uint64_t get_position() const;
    /// For a non-blocking pipe: both make one system call, and return the number of bytes, or 0 on any error.
    size_t read_some(std::span<char> buffer) const;
    size_t write_some(std::string_view bytes) const;
    /// True if the pipe has no unread bytes. Works on either end.
    bool is_pipe_empty() const;
    /// Returns less than `buffer.size()` only at the end of the file.
    size_t read_at(uint64_t offset, std::span<char> buffer) const;
    /// Makes one pread call, which may return less than `buffer.size()`.
    size_t read_some_at(uint64_t offset, std::span<char> buffer) const;
    std::string read_text(uint64_t offset, size_t length) const;
    std::string read_text() const { return read_text(0, size()); }
    /// Returns a source of the bytes in `[begin, end)`. The file must outlive it.
    Source make_range_source(uint64_t begin, uint64_t end) const;
    /// Returns the offset just past the last of `terminators` in the first `size` bytes, or 0 if there is none.
    uint64_t find_last_line_end(std::string_view terminators, uint64_t size) const;

    /// Writes all of `bytes`. If the file was opened with O_APPEND, Linux ignores `offset` and appends.
    void write_at(uint64_t offset, std::string_view bytes) const;
    void truncate(uint64_t size) const;
    /// Preallocates `length` bytes at `offset` without changing the file size. Does nothing if fallocate is
    /// unsupported.
    void reserve(uint64_t offset, uint64_t length) const;
    uint64_t get_free_bytes() const;
    void sync() const;
    /// Starts asynchronous writeback of the range, to shorten a later `sync`, which reports any error.
    void start_writeback(uint64_t offset, uint64_t length) const;
    /// Returns whether any process has the file open for writing. This descriptor must be read-only. Returns `nullopt`
    /// if a lease is unavailable: it needs the file's owner or root, and support from the file system.
    std::optional<bool> has_writers() const;

    // Exclusive single-byte locks on the open file description. Child processes inherit them, and closing the last
    // descriptor releases them.
    void lock(uint64_t byte_offset) const;
    bool try_lock(uint64_t byte_offset) const;
    void unlock_all() const noexcept;
    /// True if another open file description has locked `byte_offset`.
    bool is_locked(uint64_t byte_offset) const;
    /// Returns the offset of any lock that another open file description holds at or after `first_offset`.
    std::optional<uint64_t> find_locked_byte(uint64_t first_offset) const;

private:
    int descriptor_ = -1;
    std::string path_;
};

/// Writes all of `bytes` to a borrowed `descriptor`, such as standard output. `name` is for error messages.
void write_all(int descriptor, std::string_view bytes, std::string_view name);

/// Appends to a file atomically: unless `commit` succeeds, the destructor truncates the file to its original size.
class AppendTransaction {
public:
    AppendTransaction(const File& file, uint64_t size)
        : file_(file), start_offset_(size), writeback_offset_(size), end_offset_(size) {}
    AppendTransaction(const AppendTransaction&) = delete;
    AppendTransaction& operator=(const AppendTransaction&) = delete;
    ~AppendTransaction();

    void write(std::string_view bytes);
    Sink make_sink() {
        return [this](std::string_view bytes) { write(bytes); };
    }
    /// Flushes the buffer and syncs the file.
    void commit();
    /// Flushes the buffer. The caller must sync the file, and handle a failure of that.
    void commit_without_sync();

private:
    void write_through(std::string_view bytes);

    const File& file_;
    uint64_t start_offset_;
    uint64_t writeback_offset_;
    uint64_t end_offset_;
    std::string buffer_;
    bool has_written_ = false;
    bool is_committed_ = false;
};

}  // namespace ctq::os
