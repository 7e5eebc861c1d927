#include "os/file_system.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>

namespace ctq::os {

bool is_on_network_file_system(const File& file) {
    // <linux/magic.h> lacks these.
    constexpr uint32_t gfs2_magic = 0x01161970;
    constexpr uint32_t gpfs_magic = 0x47504653;
    constexpr uint32_t lustre_magic = 0x0bd00bd0;
    constexpr auto network_types = std::to_array<uint32_t>(
        {NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC, CEPH_SUPER_MAGIC, AFS_FS_MAGIC,
         AFS_SUPER_MAGIC, OCFS2_SUPER_MAGIC, V9FS_MAGIC, FUSE_SUPER_MAGIC, gfs2_magic, gpfs_magic, lustre_magic});
    struct statfs status{};
    return ::fstatfs(file.descriptor(), &status) == 0 &&
           std::ranges::contains(network_types, static_cast<uint32_t>(status.f_type));
}

std::string get_unique_file_id(const File& file) {
    constexpr unsigned fields = STATX_INO | STATX_BTIME;
    struct statx status{};
    if (::statx(file.descriptor(), "", AT_EMPTY_PATH, fields, &status) != 0 || (status.stx_mask & fields) != fields)
        return "";
    return fmt::format("{} {}.{:09}", status.stx_ino, status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
}

}  // namespace ctq::os
