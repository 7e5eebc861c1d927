#include "store/files/state_directory.hpp"

#include <algorithm>

#include "os/process_table.hpp"
#include "os/system.hpp"
#include "util/hash.hpp"
#include "util/text.hpp"

namespace ctq::files {
namespace {

constexpr const char* format_file_name = "format";
constexpr std::string_view format_prefix = "ctq format ";
constexpr std::string_view format_line = "ctq format 3\n";
constexpr uint64_t current_format = 3;

/// The kernel does not report the owner of an open file description lock. So the holder of the queue mutex also locks
/// the byte at `signature_base` + (pid << `signature_time_bits`) + the Unix time in seconds.
constexpr uint64_t signature_base = uint64_t{1} << 62;
constexpr unsigned signature_time_bits = 36;

std::optional<uint64_t> read_format_version(const os::File& format_file) {
    const std::string text = format_file.read_text(0, 64);
    std::string_view remaining_text = text;
    const std::string_view line = consume_token(remaining_text, '\n');
    return line.starts_with(format_prefix) ? parse_number<uint64_t>(line.substr(format_prefix.size())) : std::nullopt;
}

std::string describe_corrupt_format(const os::File& format_file) {
    return fmt::format("{} is corrupt: expected '{}N'; assuming format {}", format_file.path(), format_prefix,
                       current_format);
}

std::string describe_missing_format(const os::Directory& directory) {
    return fmt::format("{} is missing; assuming format {}", directory.get_child_path(format_file_name), current_format);
}

/// Returns false if `format_file` is corrupt or has an older version. Throws if it has a newer version.
bool check_version(const os::File& format_file, const WarningHandler& warn) {
    const auto version = read_format_version(format_file);
    if (version > current_format) {
        throw_error(ErrorKind::config,
                    "cannot open {}: found format {}, but this ctq supports only formats up to {}; upgrade ctq",
                    format_file.path(), *version, current_format);
    }
    if (!version) warn(describe_corrupt_format(format_file));
    return version == current_format;
}

/// Opens the `format` file. Returns a closed file, after a warning, if it is lost, and nothing if it was never created.
std::optional<os::File> open_format_file(const os::Directory& directory, os::OpenMode mode,
                                         const WarningHandler& warn) {
    if (os::File format_file = directory.open_file(format_file_name, mode)) return format_file;
    // Only temporary files and DSpace's scratch queues can precede the `format` file.
    const auto is_state_file = [](const std::string& name) { return !name.starts_with('.') && name != "scratch"; };
    if (std::ranges::none_of(directory.list_names(), is_state_file)) return std::nullopt;
    // Another process may have initialized the directory since the first attempt.
    os::File format_file = directory.open_file(format_file_name, mode);
    if (!format_file) warn(describe_missing_format(directory));
    return format_file;
}

}  // namespace

std::optional<StateDirectory> StateDirectory::open(const os::Directory& parent, const WarningHandler& warn) {
    auto directory = parent.open_subdirectory(state_directory_name);
    auto format_file = directory ? open_format_file(*directory, os::OpenMode::read, warn) : std::nullopt;
    if (!format_file) return std::nullopt;
    if (*format_file) check_version(*format_file, warn);
    return StateDirectory(std::move(*directory), std::move(*format_file));
}

StateDirectory StateDirectory::open_or_create(const os::Directory& parent, const WarningHandler& warn) {
    os::Directory directory = parent.create_subdirectory(state_directory_name);
    os::File format_file = open_format_file(directory, os::OpenMode::write, warn).value_or(os::File());
    while (!format_file) {
        // DSpace, or a killed ctq process, may have created the directories without syncing them.
        parent.sync();
        parent.sync_parent();
        os::AtomicFile temp_file(directory, os::make_temporary_name(), directory.file());
        temp_file.file().write_at(0, format_line);
        temp_file.commit_by_link(directory, format_file_name);
        format_file = directory.open_file(format_file_name, os::OpenMode::write);
    }
    // Every file of formats 1 and 2 is still read, so the upgrade only changes the version number. The history is
    // migrated when the first event is appended.
    if (!check_version(format_file, warn)) {
        format_file.write_at(0, format_line);
        format_file.sync();
    }
    return {std::move(directory), std::move(format_file)};
}

std::optional<std::string> StateDirectory::find_format_problem() const {
    if (!format_file_) return describe_missing_format(*this);
    if (!read_format_version(format_file_)) return describe_corrupt_format(format_file_);
    return std::nullopt;
}

bool StateDirectory::is_format_file_current() const {
    const auto status = get_status(format_file_name);
    return status && format_file_ && status->is_same_file(format_file_.get_status());
}

os::File StateDirectory::open_or_create_file(const std::string& name) const {
    for (;;) {
        if (os::File existing_file = open_file(name, os::OpenMode::write)) return existing_file;
        // The file gets its permissions before it gets its name.
        const os::AtomicFile temp_file(*this, name + ".new", file());
        rename_file(name + ".new", *this, name);
    }
}

os::File StateDirectory::open_lock_file() const {
    os::File format_file = open_file(format_file_name, os::OpenMode::write);
    if (!format_file)
        throw_error(ErrorKind::io, "cannot lock {}: it was deleted; run the command again",
                    get_child_path(format_file_name));
    return format_file;
}

KernelLock StateDirectory::acquire_liveness_lock(uint64_t byte, os::File cached_file) const {
    os::File format_file = cached_file ? std::move(cached_file) : open_lock_file();
    format_file.lock(byte);
    return KernelLock(std::move(format_file));
}

os::File StateDirectory::lock_byte(uint64_t byte, os::File cached_file) const {
    os::File format_file = cached_file ? std::move(cached_file) : open_lock_file();
    if (is_blocking_) format_file.lock(byte);
    // The timeout is long enough for one small enqueue to finish.
    const auto deadline = os::SteadyClock::now() + 3ms;
    while (!is_blocking_ && !format_file.try_lock(byte)) {
        if (os::SteadyClock::now() > deadline) throw MutexBusyError(path());
        os::sleep_for(50us);
    }
    return format_file;
}

QueueMutexGuard StateDirectory::lock_queue() const {
    os::File format_file = lock_byte(queue_mutex_byte);
    const auto seconds = static_cast<uint64_t>(os::now().time_since_epoch() / 1s);
    format_file.try_lock(signature_base + (static_cast<uint64_t>(os::get_pid()) << signature_time_bits) + seconds);
    return {std::move(format_file), *this};
}

FailedListMutexGuard StateDirectory::lock_failed_list() const {
    return {lock_byte(failed_list_mutex_byte), *this};
}

HistoryMutexGuard StateDirectory::lock_history(os::File cached_file) const {
    return {lock_byte(history_mutex_byte, std::move(cached_file)), *this};
}

UpdateMutexGuard StateDirectory::lock_updates() const {
    return {lock_byte(update_mutex_byte), *this};
}

KernelLock StateDirectory::lock_key(std::string_view name) const {
    // Use even offsets, because the liveness locks of barriers use odd ones.
    return KernelLock(lock_byte(1024 + 2 * (hash_bytes(name) >> 32)));
}

std::optional<MutexOwner> StateDirectory::get_mutex_owner() const {
    const auto byte = format_file_ ? format_file_.find_locked_byte(signature_base) : std::nullopt;
    if (!byte) return std::nullopt;
    const auto pid = static_cast<int64_t>((*byte - signature_base) >> signature_time_bits);
    const auto process = os::read_process_info(pid);
    return MutexOwner{pid, Time{1s * (*byte % (uint64_t{1} << signature_time_bits))}, process && process->is_stopped()};
}

}  // namespace ctq::files
