#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace ctq::os {

/// The capacity of a file system, and how much of it an unprivileged account may still use.
struct DiskSpace {
    uint64_t total_bytes = 0;
    uint64_t available_bytes = 0;
    /// Unset if the file system has no fixed number of inodes.
    std::optional<uint64_t> available_inodes;
};

/// Returns nothing if `path` cannot be examined, or if its file system reports no size.
std::optional<DiskSpace> get_disk_space(const std::string& path);

}  // namespace ctq::os
