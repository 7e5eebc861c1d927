#include "os/disk_space.hpp"

#include <sys/statvfs.h>

#include "os/file.hpp"

namespace ctq::os {

std::optional<DiskSpace> get_disk_space(const std::string& path) {
    struct statvfs status{};
    if (retry_on_eintr([&] { return ::statvfs(path.c_str(), &status); }) != 0 || status.f_blocks == 0)
        return std::nullopt;
    return DiskSpace{.total_bytes = status.f_blocks * status.f_frsize,
                     .available_bytes = status.f_bavail * status.f_frsize,
                     .available_inodes = status.f_files == 0 ? std::nullopt : std::optional(status.f_favail)};
}

}  // namespace ctq::os
