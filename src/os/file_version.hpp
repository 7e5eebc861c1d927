#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace ctq::os {

/// A file's device, inode, size, and modification time in seconds and nanoseconds.
using FileVersion = std::array<uint64_t, 5>;

/// Returns the version of the regular file `path`, following symbolic links. Returns zeros if there is no such file.
FileVersion get_file_version(const std::string& path);

}  // namespace ctq::os
