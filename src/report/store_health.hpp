#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ctq/error.hpp"
#include "os/disk_space.hpp"
#include "report/status.hpp"

namespace ctq::report {

/// The faults that `ctq status` finds outside any one queue's status.
struct StoreHealth {
    /// The directory or the database. Empty if the configuration is too broken to select one.
    std::string location;
    /// The errors at which a worker would exit.
    StringList config_errors;
    bool is_directory_missing = false;
    /// The least free space among the queues' file systems. Unset for a database.
    std::optional<uint64_t> available_bytes;
    /// By path. It has a queue's directory only if the queue directory's own file system is not full.
    std::map<std::string, os::DiskSpace> full_directories;
    /// The queues whose status could not be collected.
    std::map<std::string, Error> unreadable_queues;

    /// Returns an issue for each fault other than an unreadable queue, about which nothing is known. All are serious.
    std::vector<HealthIssue> list_issues() const;
};

/// Sets `available_bytes` and `full_directories` of `health` for `directory` and its `queues`, which may be mount
/// points.
void measure_disk_space(const std::string& directory, const StringList& queues, StoreHealth& health);

/// Returns a line, with its remedy and not yet escaped, for each issue of `health` and of the queues that have a
/// serious one. The store's come first, and each queue's serious issues precede its others.
StringList list_problems(const StoreHealth& health, const std::vector<QueueStatus>& statuses);

}  // namespace ctq::report
