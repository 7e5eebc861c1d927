#include "store/files/replaced_files.hpp"

#include <algorithm>
#include <cassert>

#include "os/system.hpp"
#include "util/text.hpp"

namespace ctq::files {
namespace {

constexpr std::string_view replaced_prefix = "replaced-";
/// If the kernel cannot report whether a file has writers, at most this many files are retained, for this duration.
constexpr size_t max_unverified_files = 2;
constexpr Duration unverified_file_retention = 1h;

std::string make_replaced_name(uint64_t inode, uint64_t offset) {
    return fmt::format("{}{}-{}-{}", replaced_prefix, os::now().time_since_epoch().count(), inode, offset);
}

}  // namespace

std::vector<ReplacedFile> list_retained_links(const QueueDirectory& queue) {
    StringList names = queue.has_state() ? queue.state().list_names() : StringList();
    std::erase_if(names, [](const std::string& name) { return !name.starts_with(replaced_prefix); });
    std::ranges::sort(names);
    std::vector<ReplacedFile> files;
    for (const std::string& name : names) {
        const StringList parts = split(name, '-');
        const auto updated_at = parse_number<int64_t>(parts.size() == 4 ? parts[1] : "");
        const auto offset = parse_number<uint64_t>(parts.back());
        const auto status = queue.state().get_status(name);
        if (updated_at && offset && status) files.push_back({name, *status, *offset, Time{Duration{*updated_at}}});
    }
    return files;
}

bool is_queue_file(const QueueDirectory& queue, const ReplacedFile& file) {
    if (file.status.link_count < 2) return false;
    const QueueFileMap file_map = queue.list_files();
    return std::ranges::any_of(file_map, [&](const auto& item) { return item.second.inode == file.status.inode; });
}

std::vector<ReplacedFile> list_replaced_files(const QueueDirectory& queue) {
    std::vector<ReplacedFile> files = list_retained_links(queue);
    std::erase_if(files, [&](const ReplacedFile& file) { return is_queue_file(queue, file); });
    return files;
}

bool has_unlocked_appends(const QueueDirectory& queue) {
    const auto files = list_replaced_files(queue);
    return std::ranges::any_of(files, [](const ReplacedFile& file) { return file.status.size > file.offset; });
}

void retain_replaced_file(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber file_number,
                          uint64_t offset) {
    queue_mutex.assert_held(queue.state());
    const auto status = queue.directory().get_status(get_queue_file_name(file_number));
    if (!status) return;
    for (const ReplacedFile& file : status->link_count > 1 ? list_retained_links(queue) : std::vector<ReplacedFile>()) {
        if (file.status.is_same_file(*status)) queue.state().remove_file(file.name);
    }
    queue.directory().link_file(get_queue_file_name(file_number), queue.state(),
                                make_replaced_name(status->inode, offset));
}

void discard_replaced_files(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex) {
    queue_mutex.assert_held(queue.state());
    const std::vector<ReplacedFile> files = list_retained_links(queue);
    size_t newer_count = files.size();
    for (const ReplacedFile& replaced_file : files) {
        --newer_count;
        const os::File file = queue.open_state_file(replaced_file.name);
        if (!file) continue;
        const bool should_retain = newer_count < max_unverified_files &&
                                   os::now() - replaced_file.updated_at < unverified_file_retention &&
                                   file.get_free_bytes() > 2 * replaced_file.status.size;
        // Read the size after the check for writers: with no writer, it can no longer change.
        const bool is_drained = !file.has_writers().value_or(should_retain) && file.size() <= replaced_file.offset;
        if (is_drained || is_queue_file(queue, replaced_file)) queue.state().remove_file(replaced_file.name);
    }
}

void advance_replaced_offset(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, const ReplacedFile& file,
                             uint64_t offset) {
    assert(offset > file.offset);
    queue_mutex.assert_held(queue.state());
    queue.state().rename_file(file.name, queue.state(), make_replaced_name(file.status.inode, offset));
    queue.state().sync();
}

}  // namespace ctq::files
