#include "os/directory_watcher.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>

namespace ctq::os {

DirectoryWatcher::DirectoryWatcher() : file_(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "inotify") {
    if (!file_) throw_errno("watch for new entries with", "inotify (see sysctl fs.inotify.max_user_instances)");
}

std::optional<int> DirectoryWatcher::add_watch(const std::string& path, bool includes_writes) {
    const uint32_t event_mask =
        IN_ONLYDIR | IN_CREATE | IN_DELETE | IN_MOVE | (includes_writes ? IN_MODIFY | IN_CLOSE_WRITE : 0);
    const int watch_id = ::inotify_add_watch(file_.descriptor(), path.c_str(), event_mask);
    if (watch_id >= 0) return watch_id;
    if (errno != ENOENT && errno != ENOTDIR && errno != EACCES)
        throw_errno("watch", path + " (see sysctl fs.inotify.max_user_watches)");
    return std::nullopt;
}

void DirectoryWatcher::remove_watch(int watch_id) {
    ::inotify_rm_watch(file_.descriptor(), watch_id);
}

std::vector<DirectoryWatcher::Event> DirectoryWatcher::read_events() const {
    std::vector<Event> events;
    alignas(inotify_event) std::array<char, 8192> buffer;
    for (;;) {
        const ssize_t size = ::read(file_.descriptor(), buffer.data(), buffer.size());
        if (size <= 0) break;
        for (const char* cursor = buffer.data(); cursor < buffer.data() + size;) {
            const auto* event = reinterpret_cast<const inotify_event*>(cursor);
            events.push_back({event->wd, event->len > 0 ? event->name : ""});
            cursor += sizeof(inotify_event) + event->len;
        }
    }
    return events;
}

}  // namespace ctq::os
