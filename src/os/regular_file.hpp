#pragma once

#include <optional>
#include <string>

#include "os/file.hpp"

// Read access by path to files that are not ctq's own. Symbolic links are followed.

namespace ctq::os {

/// Returns nothing if `path` or one of its directories does not exist.
std::optional<FileStatus> get_path_status(const std::string& path);

/// Opens `path` for reading. Throws `ErrorKind::not_found` if it does not exist, and `ErrorKind::invalid_data` if it is
/// not a regular file. It opens nothing else, because a FIFO would block and a device may act when it is opened.
File open_regular_file(const std::string& path);

}  // namespace ctq::os
