#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ctq/error.hpp"
#include "os/directory.hpp"

namespace ctq::worker {

/// A single-use queue below DSpace's queue directory, which the destructor removes. DSpace inherits a lock in it, which
/// distinguishes a queue that is still being read from one that a killed worker has abandoned.
class ScratchQueue {
public:
    struct Request {
        std::string user;
        std::string object;
    };

    ScratchQueue(const std::string& directory, std::string_view task, const std::vector<Request>& requests,
                 WarningHandler warn);
    ScratchQueue(const ScratchQueue&) = delete;
    ScratchQueue& operator=(const ScratchQueue&) = delete;
    ~ScratchQueue();

    /// Returns the value for `dspace curate -q`.
    std::string get_queue_name() const { return ".ctq/scratch/" + name_; }
    int get_liveness_fd() const { return lock_file_.descriptor(); }
    /// True if the queue's file is gone. DSpace deletes it once it has run all entries.
    bool is_released() const;

private:
    void remove_abandoned_queues() const;

    os::Directory scratch_directory_;
    std::string name_;
    WarningHandler warn_;
    os::File lock_file_;
};

}  // namespace ctq::worker
