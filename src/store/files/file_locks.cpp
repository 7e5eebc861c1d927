#include "store/files/file_locks.hpp"

#include "entry/syntax.hpp"
#include "os/file_system.hpp"
#include "os/identity.hpp"
#include "os/system.hpp"
#include "store/files/side_files.hpp"
#include "util/lines.hpp"
#include "util/text.hpp"

namespace ctq::files {
namespace {

/// DSpace's writers hold a lock for much less than this timeout; its reader, or a dead process, for much longer.
constexpr Duration dspace_lock_timeout = 1s;

/// Its first line is the boot id. The second, if there is one, identifies a queue file whose name is durable, and shows
/// that the marker itself is durable. The second line is never synced, as it is valid only in that boot.
constexpr const char* append_marker_name = "appends";
constexpr size_t max_marker_bytes = 256;

std::string make_boot_line() {
    return os::get_boot_id() + '\n';
}

bool has_marker_of_other_boot(const QueueDirectory& queue) {
    const os::File marker = queue.open_state_file(append_marker_name);
    return marker && !marker.read_text(0, max_marker_bytes).starts_with(make_boot_line());
}

std::string_view describe_torn_write(const QueueDirectory& queue, bool has_stale_writer_lock) {
    if (has_stale_writer_lock) return "its writer died";
    return has_marker_of_other_boot(queue) ? "the machine has restarted since ctq last appended"
                                           : "contains a destructive task";
}

}  // namespace

uint64_t get_valid_length(const QueueDirectory& queue, const os::File& file, uint64_t size,
                          bool has_stale_writer_lock) {
    const uint64_t line_start = file.find_last_line_end("\n\r", size);
    if (line_start == size || has_stale_writer_lock || has_marker_of_other_boot(queue)) return line_start;
    std::string normalized_line;
    const bool is_entry =
        size - line_start <= max_line_bytes &&
        normalize_line(file.read_text(line_start, size - line_start), normalized_line) == ParseError::none;
    return is_entry && queue.options().effects.get_effects(Entry(normalized_line).tasks()).destructive ? line_start
                                                                                                       : size;
}

bool ends_with_newline(const os::File& file, uint64_t size) {
    return size == 0 || file.read_text(size - 1, 1) == "\n";
}

bool is_append_in_progress(const os::File& file, uint64_t size) {
    return !ends_with_newline(file, size) && file.has_writers() == true;
}

uint64_t repair_torn_write(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, const os::File& file,
                           bool has_stale_writer_lock) {
    const uint64_t size = file.size();
    if (ends_with_newline(file, size)) return size;

    uint64_t valid_length = get_valid_length(queue, file, size, has_stale_writer_lock);
    if (valid_length < size) {
        // The line is durable in the rejected list before the truncation, so a crash between the two only duplicates it
        // there.
        append_to_list(queue, queue_mutex, SideList::rejected, [&](const Sink& write_to_list) {
            copy_all(file.make_range_source(valid_length, size), write_to_list);
            write_to_list("\n");
        });
        file.truncate(valid_length);
        queue.options().warn(fmt::format(
            "{}: the last line has no newline and {}, so it may be truncated; moved it to the rejected list: {}",
            file.path(), describe_torn_write(queue, has_stale_writer_lock),
            "ctq failed " + quote_for_shell(queue.name()) + " --rejected"));
    }
    if (!ends_with_newline(file, valid_length)) file.write_at(valid_length++, "\n");
    file.sync();
    return valid_length;
}

FileLocks::~FileLocks() {
    queue_mutex_.assert_held(queue_.state());
    // Release in descending order. DSpace's reader starts at lock0, and would stop partway at a higher lock.
    for (auto file_number = held_numbers_.rbegin();
         file_number != held_numbers_.rend() && *file_number >= retain_below_; ++file_number)
        remove_lock_file(queue_, *file_number);
}

bool FileLocks::try_acquire(FileNumber file_number) {
    const auto deadline = os::SteadyClock::now() + dspace_lock_timeout;
    while (!is_held(file_number) && !timed_out_numbers_.contains(file_number)) {
        const QueueFileInfo file_info = queue_.try_create_lock(queue_mutex_, file_number, LockKind::reader)
                                            ? QueueFileInfo{.lock = LockKind::reader}
                                            : queue_.list_files()[file_number];
        if (file_info.lock == LockKind::reader) {
            held_numbers_.insert(file_number);
        } else if (file_info.lock == LockKind::writer) {
            clear_stale_writer_lock(queue_, queue_mutex_, file_number);
        } else if (file_info.lock == LockKind::dspace &&
                   (os::now() - file_info.locked_since > dspace_lock_timeout || os::SteadyClock::now() > deadline)) {
            timed_out_numbers_.insert(file_number);
        } else {
            os::sleep_for(200us);
        }
    }
    return is_held(file_number);
}

FileNumber FileLocks::acquire_lowest(FileNumber file_number) {
    while (!try_acquire(file_number)) ++file_number;
    return file_number;
}

void remove_lock_file(const QueueDirectory& queue, FileNumber file_number) noexcept {
    try {
        queue.directory().remove_file(get_lock_file_name(file_number));
    } catch (const std::exception& error) {
        queue.options().warn(error.what());
    }
}

void clear_stale_writer_lock(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber file_number) {
    if (const os::File file = queue.directory().open_file(get_queue_file_name(file_number), os::OpenMode::append))
        repair_torn_write(queue, queue_mutex, file, true);
    queue.directory().remove_file(get_lock_file_name(file_number));
}

bool terminate_last_line(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber file_number) {
    const os::File file = queue.directory().open_file(get_queue_file_name(file_number), os::OpenMode::read);
    const uint64_t size = file ? file.size() : 0;
    if (ends_with_newline(file, size)) return true;
    // It takes a reader lock, because a writer lock left by a crash would mark the line as truncated.
    if (is_append_in_progress(file, size) || !queue.try_create_lock(queue_mutex, file_number, LockKind::reader))
        return false;
    FileLocks locks(queue, queue_mutex);
    locks.try_acquire(file_number);
    repair_torn_write(queue, queue_mutex, queue.open_or_create_file(queue_mutex, file_number, os::OpenMode::append),
                      false);
    return true;
}

bool prepare_append(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber file_number,
                    const os::File& file) {
    queue_mutex.assert_held(queue.state());
    const std::string boot_line = make_boot_line();
    const std::string file_id = os::get_unique_file_id(file);
    const std::string file_line = fmt::format("{} {}\n", file_number, file_id);
    os::File marker = queue.open_state_file(append_marker_name, os::OpenMode::write);
    const std::string marker_text = marker ? marker.read_text(0, max_marker_bytes) : boot_line;
    if (marker_text.starts_with(boot_line + file_line)) return true;

    // This makes the file's name durable, which DSpace does not do. It does the same for the writer lock, so this
    // append is safe without a marker.
    queue.directory().sync();
    if (os::get_boot_id().empty() || file_id.empty() || !marker_text.starts_with(boot_line)) return false;
    if (marker_text == boot_line) marker = os::write_file_atomically(queue.state(), append_marker_name, boot_line);
    marker.write_at(boot_line.size(), file_line);
    return true;
}

bool repair_after_reboot(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                         const QueueFileMap& file_map) {
    if (!has_marker_of_other_boot(queue)) return false;
    bool are_all_terminated = true;
    for (const auto& [file_number, file_info] : file_map)
        are_all_terminated &= terminate_last_line(queue, queue_mutex, file_number);
    // The removal needs no sync: a marker that a power loss restores is from another boot in any case.
    if (are_all_terminated) queue.state().remove_file(append_marker_name);
    return true;
}

}  // namespace ctq::files
