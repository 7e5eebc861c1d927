#include "os/regular_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace ctq::os {

std::optional<FileStatus> get_path_status(const std::string& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) == 0) return FileStatus::from_stat(status);
    if (errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG) throw_errno("examine", path);
    return std::nullopt;
}

File open_regular_file(const std::string& path) {
    const auto status = get_path_status(path);
    if (!status) throw_error(ErrorKind::not_found, "cannot read {}: the file does not exist", path);
    if (!status->is_regular_file())
        throw_error(ErrorKind::invalid_data, "cannot read {}: it is not a regular file", path);
    // O_NONBLOCK is for a file that is replaced with a FIFO after the check.
    const int descriptor = ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (descriptor < 0) throw_errno("open", path);
    return {descriptor, path};
}

}  // namespace ctq::os
