#pragma once

#include <optional>
#include <string>
#include <vector>

#include "os/file.hpp"

namespace ctq::os {

/// Reports the creation, deletion and renaming of directory entries, through inotify.
class DirectoryWatcher {
public:
    struct Event {
        /// The result of `add_watch`, or `overflow_watch_id` if the kernel has dropped events.
        int watch_id = 0;
        std::string name;
    };
    static constexpr int overflow_watch_id = -1;

    DirectoryWatcher();

    /// With `includes_writes`, also reports each write to a file, and its closing afterwards. Returns `nullopt` if
    /// `path` is missing, unreadable or not a directory.
    std::optional<int> add_watch(const std::string& path, bool includes_writes);
    void remove_watch(int watch_id);
    /// Returns the queued events without blocking.
    std::vector<Event> read_events() const;
    int descriptor() const { return file_.descriptor(); }

private:
    File file_;
};

}  // namespace ctq::os
