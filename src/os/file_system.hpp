#pragma once

#include "os/file.hpp"

namespace ctq::os {

/// Returns true if other machines may be using the file system of `file`: NFS, SMB, a cluster file system or FUSE.
bool is_on_network_file_system(const File& file);

/// Returns the inode number and birth time of `file`, which no later file shares. Returns "" if the file system does
/// not record birth times.
std::string get_unique_file_id(const File& file);

}  // namespace ctq::os
