#include "os/file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "os/system.hpp"

namespace ctq::os {
namespace {

constexpr std::string_view locks_feature = "locks on open files (F_OFD_SETLK)";
constexpr off_t until_end_of_file = 0;

struct flock make_lock_request(short type, uint64_t byte_offset, off_t length = 1) {
    return {
        .l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(byte_offset), .l_len = length, .l_pid = 0};
}

std::optional<uint64_t> find_lock(const File& file, uint64_t byte_offset, off_t length) {
    struct flock request = make_lock_request(F_RDLCK, byte_offset, length);
    if (::fcntl(file.descriptor(), F_OFD_GETLK, &request) != 0)
        throw_errno_for_feature(locks_feature, "query the locks on", file.path());
    return request.l_type == F_UNLCK ? std::nullopt : std::optional(static_cast<uint64_t>(request.l_start));
}

std::string_view get_remedy(int error) {
    switch (error) {
        case ENOSPC:
        case EDQUOT: return "; free some disk space and run the command again";
        case EACCES:
        case EPERM: return "; use an account that has access, or correct the permissions";
        default: return "";
    }
}

}  // namespace

void throw_errno(std::string_view operation, std::string_view path) {
    const int error = errno;
    throw Error(ErrorKind::io,
                fmt::format("cannot {} {}: {}{}", operation, path, std::strerror(error), get_remedy(error)), error);
}

void throw_errno_for_feature(std::string_view feature, std::string_view operation, std::string_view path) {
    const int error = errno;
    if (error != EINVAL && error != ENOSYS && error != EOPNOTSUPP && error != ENOLCK && error != EPERM)
        throw_errno(operation, path);
    throw Error(ErrorKind::io,
                fmt::format("cannot {} {}: {}; ctq needs {}, which this file system does not support for this account",
                            operation, path, std::strerror(error), feature),
                error);
}

FileStatus FileStatus::from_stat(const struct stat& status) {
    const Duration modified_at{status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1'000'000};
    return {static_cast<uint64_t>(status.st_size),
            status.st_dev,
            status.st_ino,
            status.st_nlink,
            status.st_uid,
            status.st_gid,
            status.st_mode,
            Time{modified_at}};
}

File& File::operator=(File other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(path_, other.path_);
    return *this;
}

File::~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
}

File File::open_input(const std::string& path) {
    File file = path == "-" ? File(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "standard input")
                            : File(::open(path.c_str(), O_RDONLY | O_CLOEXEC), path);
    if (!file && errno == ENOENT) throw_error(ErrorKind::not_found, "cannot read {}: the file does not exist", path);
    if (!file) throw_errno("open", file.path());
    return file;
}

File File::create_temporary() {
    std::string path = get_temporary_directory() + "/ctq-XXXXXX";
    const int descriptor = ::mkostemp(path.data(), O_CLOEXEC);
    File file(descriptor, path);
    if (!file || ::unlink(path.c_str()) != 0) throw_errno("create the temporary file", path);
    return file;
}

File File::create_unnamed(const std::string& directory) {
    return {::open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), "a temporary file in " + directory};
}

File File::create_in_memory() {
    File file(::memfd_create("ctq", MFD_CLOEXEC), "a file in memory");
    if (!file) throw_errno("create", file.path());
    return file;
}

std::string File::get_proc_path() const {
    return fmt::format("/proc/{}/fd/{}", ::getpid(), descriptor_);
}

void File::make_private() const {
    if (::fchmod(descriptor_, S_IRUSR | S_IWUSR) != 0) throw_errno("set the permissions of", path_);
}

void File::make_inheritable() const {
    if (::fcntl(descriptor_, F_SETFD, 0) != 0) throw_errno("clear FD_CLOEXEC on", path_);
}

uint64_t File::get_position() const {
    const off_t position = ::lseek(descriptor_, 0, SEEK_CUR);
    if (position < 0) throw_errno("get the position in", path_);
    return static_cast<uint64_t>(position);
}

void File::rewind() const {
    if (::lseek(descriptor_, 0, SEEK_SET) != 0) throw_errno("rewind", path_);
}

FileStatus File::get_status() const {
    struct stat status{};
    if (::fstat(descriptor_, &status) != 0) throw_errno("stat", path_);
    return FileStatus::from_stat(status);
}

size_t File::read(std::span<char> buffer) const {
    for (;; wait_readable({descriptor_}, 24h)) {
        const ssize_t byte_count = retry_on_eintr([&] { return ::read(descriptor_, buffer.data(), buffer.size()); });
        if (byte_count >= 0) return static_cast<size_t>(byte_count);
        if (errno != EAGAIN) throw_errno("read", path_);
    }
}

size_t File::read_some(std::span<char> buffer) const {
    return static_cast<size_t>(std::max<ssize_t>(::read(descriptor_, buffer.data(), buffer.size()), 0));
}

size_t File::write_some(std::string_view bytes) const {
    return static_cast<size_t>(std::max<ssize_t>(::write(descriptor_, bytes.data(), bytes.size()), 0));
}

size_t File::read_at(uint64_t offset, std::span<char> buffer) const {
    size_t total_bytes = 0;
    while (total_bytes < buffer.size()) {
        const ssize_t byte_count = retry_on_eintr([&] {
            return ::pread(descriptor_, buffer.data() + total_bytes, buffer.size() - total_bytes,
                           static_cast<off_t>(offset + total_bytes));
        });
        if (byte_count < 0) throw_errno("read", path_);
        if (byte_count == 0) break;
        total_bytes += static_cast<size_t>(byte_count);
    }
    return total_bytes;
}

std::string File::read_text(uint64_t offset, size_t length) const {
    std::string result(length, '\0');
    result.resize(read_at(offset, result));
    return result;
}

Source File::make_range_source(uint64_t begin, uint64_t end) const {
    return [this, begin, end](std::span<char> buffer) mutable {
        const size_t byte_count = read_at(begin, buffer.first(std::min<uint64_t>(buffer.size(), end - begin)));
        begin += byte_count;
        return byte_count;
    };
}

uint64_t File::find_last_line_end(std::string_view terminators, uint64_t size) const {
    // The last byte is almost always a terminator, so the first block is that byte alone.
    for (uint64_t block_size = 1; size > 0; block_size = uint64_t{64} * 1024) {
        const uint64_t length = std::min(size, block_size);
        size -= length;
        const std::string block = read_text(size, length);
        const auto block_contains = [&](char end) { return block.contains(end); };
        if (std::ranges::any_of(terminators, block_contains)) return size + block.find_last_of(terminators) + 1;
    }
    return 0;
}

size_t File::read_some_at(uint64_t offset, std::span<char> buffer) const {
    const ssize_t byte_count =
        retry_on_eintr([&] { return ::pread(descriptor_, buffer.data(), buffer.size(), static_cast<off_t>(offset)); });
    if (byte_count < 0) throw_errno("read", path_);
    return static_cast<size_t>(byte_count);
}

void File::start_writeback(uint64_t offset, uint64_t length) const {
    ::sync_file_range(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(length), SYNC_FILE_RANGE_WRITE);
}

bool File::is_pipe_empty() const {
    int unread_bytes = 0;
    if (::ioctl(descriptor_, FIONREAD, &unread_bytes) != 0) throw_errno("count the unread bytes in", path_);
    return unread_bytes == 0;
}

void File::write_at(uint64_t offset, std::string_view bytes) const {
    while (!bytes.empty()) {
        const ssize_t byte_count = retry_on_eintr(
            [&] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
        if (byte_count < 0) throw_errno("write to", path_);
        bytes.remove_prefix(static_cast<size_t>(byte_count));
        offset += static_cast<uint64_t>(byte_count);
    }
}

void File::truncate(uint64_t size) const {
    if (retry_on_eintr([&] { return ::ftruncate(descriptor_, static_cast<off_t>(size)); }) != 0)
        throw_errno("truncate", path_);
}

void File::reserve(uint64_t offset, uint64_t length) const {
    const int result = retry_on_eintr([&] {
        return ::fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset), static_cast<off_t>(length));
    });
    if (result != 0 && errno != EOPNOTSUPP && errno != ENOSYS && errno != EINVAL)
        throw_errno("reserve space in", path_);
}

uint64_t File::get_free_bytes() const {
    struct statvfs status{};
    if (::fstatvfs(descriptor_, &status) != 0) throw_errno("get the free space of", path_);
    // Some FUSE file systems report zero blocks, which means that the free space is unknown.
    return status.f_blocks == 0 ? UINT64_MAX : uint64_t{status.f_bavail} * status.f_frsize;
}

void File::sync() const {
    if (retry_on_eintr([&] { return ::fsync(descriptor_); }) != 0)
        throw_errno_for_feature("fsync for files and directories", "sync", path_);
}

std::optional<bool> File::has_writers() const {
    // F_SETLEASE fails with EAGAIN while a writer has the file open. A writer that opens it during the lease raises a
    // signal; SIGURG is ignored by default, whereas SIGIO would terminate this process.
    ::fcntl(descriptor_, F_SETSIG, SIGURG);
    if (::fcntl(descriptor_, F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN ? std::optional(true) : std::nullopt;
    ::fcntl(descriptor_, F_SETLEASE, F_UNLCK);
    return false;
}

void File::lock(uint64_t byte_offset) const {
    struct flock request = make_lock_request(F_WRLCK, byte_offset);
    if (retry_on_eintr([&] { return ::fcntl(descriptor_, F_OFD_SETLKW, &request); }) != 0)
        throw_errno_for_feature(locks_feature, "lock", path_);
}

bool File::try_lock(uint64_t byte_offset) const {
    struct flock request = make_lock_request(F_WRLCK, byte_offset);
    if (::fcntl(descriptor_, F_OFD_SETLK, &request) == 0) return true;
    if (errno != EAGAIN && errno != EACCES) throw_errno_for_feature(locks_feature, "lock", path_);
    return false;
}

void File::unlock_all() const noexcept {
    struct flock request = make_lock_request(F_UNLCK, 0, until_end_of_file);
    ::fcntl(descriptor_, F_OFD_SETLK, &request);
}

bool File::is_locked(uint64_t byte_offset) const {
    return find_lock(*this, byte_offset, 1).has_value();
}

std::optional<uint64_t> File::find_locked_byte(uint64_t first_offset) const {
    return find_lock(*this, first_offset, until_end_of_file);
}

void write_all(int descriptor, std::string_view bytes, std::string_view name) {
    while (!bytes.empty()) {
        const ssize_t byte_count = retry_on_eintr([&] { return ::write(descriptor, bytes.data(), bytes.size()); });
        if (byte_count >= 0) {
            bytes.remove_prefix(static_cast<size_t>(byte_count));
        } else if (errno == EAGAIN) {
            pollfd writable{descriptor, POLLOUT, 0};
            ::poll(&writable, 1, -1);
        } else {
            throw_errno("write to", name);
        }
    }
}

AppendTransaction::~AppendTransaction() {
    // If the truncation fails, the file keeps complete lines and possibly a torn one, the same state as after a crash.
    if (!is_committed_ && has_written_ && ::ftruncate(file_.descriptor(), static_cast<off_t>(start_offset_)) == 0)
        ::fsync(file_.descriptor());
}

void AppendTransaction::write(std::string_view bytes) {
    constexpr size_t min_write_bytes = size_t{128} * 1024;
    if (buffer_.empty() && bytes.size() >= min_write_bytes) return write_through(bytes);
    buffer_ += bytes;
    if (buffer_.size() < min_write_bytes) return;
    write_through(buffer_);
    buffer_.clear();
}

void AppendTransaction::write_through(std::string_view bytes) {
    has_written_ = true;
    file_.write_at(end_offset_, bytes);
    end_offset_ += bytes.size();
    if (end_offset_ - writeback_offset_ < (uint64_t{1} << 20)) return;
    file_.start_writeback(writeback_offset_, end_offset_ - writeback_offset_);
    writeback_offset_ = end_offset_;
}

void AppendTransaction::commit() {
    write_through(buffer_);
    file_.sync();
    is_committed_ = true;
}

void AppendTransaction::commit_without_sync() {
    write_through(buffer_);
    is_committed_ = true;
}

}  // namespace ctq::os
