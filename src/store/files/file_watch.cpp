#include "store/files/file_watch.hpp"

#include <boost/filesystem/operations.hpp>

#include <map>
#include <set>

#include "os/directory_watcher.hpp"
#include "os/system.hpp"
#include "store/files/delayed_entries.hpp"
#include "store/files/pending_update.hpp"
#include "store/files/side_files.hpp"

namespace ctq::files {
namespace {

class FileWatch final : public QueueWatcher {
public:
    FileWatch(std::string directory, const std::vector<std::string>& queues)
        : directory_(std::move(directory)), requested_queues_(queues.begin(), queues.end()) {
        watch_all_queues();
        changed_queues_.clear();
    }

    int descriptor() const override { return watcher_.descriptor(); }

    std::vector<std::string> poll_changed_queues() override {
        for (const auto& [watch_id, name] : watcher_.read_events()) {
            const auto watched = watched_directories_.find(watch_id);
            if (watch_id == os::DirectoryWatcher::overflow_watch_id) {
                watched_directories_.clear();
                next_rescan_at_ = {};
            } else if (watch_id == ancestor_watch_id_) {
                next_rescan_at_ = {};
            } else if (watch_id == root_watch_id_) {
                watch_queue(name);
            } else if (watched != watched_directories_.end() &&
                       (!watched->second.is_state_directory || name == pause_file_name || name == due_file_name ||
                        name == update_signal_name || name == "format")) {
                changed_queues_.insert(watched->second.queue);
                if (name == state_directory_name) watch_queue(std::string(watched->second.queue));
            }
        }
        if (os::SteadyClock::now() >= next_rescan_at_) watch_all_queues();
        const std::set<std::string> changed_queues = std::exchange(changed_queues_, {});
        return {changed_queues.begin(), changed_queues.end()};
    }

private:
    struct WatchedDirectory {
        std::string queue;
        bool is_state_directory = false;
    };

    /// Adds watches for all requested queues, and removes those of directories that no longer exist. inotify returns
    /// the same watch id for a path unless the path now refers to another directory.
    void watch_all_queues() {
        next_rescan_at_ = os::SteadyClock::now() + max_poll_interval - 100ms;
        watch_ancestor_if_missing();
        const std::optional<int> old_root_watch_id =
            std::exchange(root_watch_id_, watcher_.add_watch(directory_, false));
        if (old_root_watch_id && old_root_watch_id != root_watch_id_) watcher_.remove_watch(*old_root_watch_id);
        live_watch_ids_.clear();
        if (const auto root = root_watch_id_ ? os::Directory::open(directory_) : std::nullopt) {
            for (const std::string& name : root->list_names()) watch_queue(name);
        }
        for (auto watched = watched_directories_.begin(); watched != watched_directories_.end();) {
            if (live_watch_ids_.contains(watched->first)) {
                ++watched;
                continue;
            }
            changed_queues_.insert(watched->second.queue);
            watcher_.remove_watch(watched->first);
            watched = watched_directories_.erase(watched);
        }
    }

    /// While `directory_` is missing, watches its nearest existing ancestor, in which it will be created.
    void watch_ancestor_if_missing() {
        const std::optional<int> old_watch_id = std::exchange(ancestor_watch_id_, std::nullopt);
        boost::filesystem::path path = boost::filesystem::absolute(directory_);
        boost::system::error_code ignored_error;
        const bool is_missing = !boost::filesystem::exists(path, ignored_error);
        while (is_missing && !ancestor_watch_id_ && path.has_parent_path()) {
            path = path.parent_path();
            ancestor_watch_id_ = watcher_.add_watch(path.string(), false);
        }
        if (old_watch_id && old_watch_id != ancestor_watch_id_) watcher_.remove_watch(*old_watch_id);
    }

    /// Watches the directory of `queue` and its `.ctq`. A new watch marks the queue as changed.
    void watch_queue(const std::string& queue) {
        if (requested_queues_.empty() ? !is_queue_name(queue) : !requested_queues_.contains(queue)) return;
        const std::string path = directory_ + "/" + queue;
        for (const bool is_state_directory : {false, true}) {
            const auto watch_id =
                watcher_.add_watch(is_state_directory ? path + "/" + state_directory_name : path, !is_state_directory);
            if (!watch_id) return;
            live_watch_ids_.insert(*watch_id);
            if (std::exchange(watched_directories_[*watch_id], {queue, is_state_directory}).queue != queue)
                changed_queues_.insert(queue);
        }
    }

    std::string directory_;
    std::set<std::string> requested_queues_;
    os::DirectoryWatcher watcher_;
    std::optional<int> root_watch_id_;
    std::optional<int> ancestor_watch_id_;
    std::map<int, WatchedDirectory> watched_directories_;
    std::set<int> live_watch_ids_;
    std::set<std::string> changed_queues_;
    os::SteadyClock::time_point next_rescan_at_;
};

}  // namespace

std::unique_ptr<QueueWatcher> make_watch(const std::string& directory, const std::vector<std::string>& queues) {
    return std::make_unique<FileWatch>(directory, queues);
}

}  // namespace ctq::files
