#include "os/file_version.hpp"

#include <sys/stat.h>

namespace ctq::os {

FileVersion get_file_version(const std::string& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
    return {status.st_dev, status.st_ino, static_cast<uint64_t>(status.st_size),
            static_cast<uint64_t>(status.st_mtim.tv_sec), static_cast<uint64_t>(status.st_mtim.tv_nsec)};
}

}  // namespace ctq::os
