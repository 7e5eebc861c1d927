#include "os/permissions.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "os/account.hpp"

namespace ctq::os {
namespace {

/// Assumes that a `user` who is not in /etc/passwd is a member of `group`, the group of that user's own file.
bool is_group_member(uid_t user, gid_t group) {
    const auto account = find_local_account(user);
    return !account || std::ranges::contains(account->groups, group);
}

/// A new file inherits its directory's default ACL. One that replaces `reference` needs the ACL of `reference` instead.
void copy_acl(const File& reference, const File& target) {
    constexpr const char* attribute = "system.posix_acl_access";
    std::array<char, 4096> acl_bytes;
    const ssize_t size = ::fgetxattr(reference.descriptor(), attribute, acl_bytes.data(), acl_bytes.size());
    if (size > 0 && ::fsetxattr(target.descriptor(), attribute, acl_bytes.data(), static_cast<size_t>(size), 0) != 0) {
        throw_errno("set the ACL of", target.path());
    }
}

}  // namespace

void copy_permissions(const File& reference, const File& target) {
    const FileStatus reference_status = reference.get_status();
    const FileStatus target_status = target.get_status();
    mode_t mode = reference_status.mode & (target_status.is_directory() ? 02777 : 0666);
    const uid_t owner = ::geteuid() == 0 ? reference_status.owner : target_status.owner;
    if ((owner != target_status.owner || reference_status.group != target_status.group) &&
        ::fchown(target.descriptor(), owner, reference_status.group) != 0) {
        if (errno != EPERM && errno != EINVAL) throw_errno("set the group of", target.path());
        // `target` keeps a group that `reference` does not trust, so that group gets only the permissions of others.
        mode = (mode & ~mode_t{02070}) | (mode & 07) << 3;
    }
    copy_acl(reference, target);
    if ((target.get_status().mode & 07777) != mode && ::fchmod(target.descriptor(), mode) != 0)
        throw_errno("set the permissions of", target.path());
}

bool preserves_access(const File& original, const File& replacement) {
    const FileStatus original_status = original.get_status();
    const FileStatus replacement_status = replacement.get_status();
    const bool group_loses_write_access = original_status.group != replacement_status.group &&
                                          (original_status.mode >> 3 & ~replacement_status.mode & 02) != 0;
    if (group_loses_write_access) return false;
    if (original_status.owner == replacement_status.owner || original_status.owner == 0) return true;
    const mode_t required_mode = is_group_member(original_status.owner, replacement_status.group) ? 060 : 06;
    return (replacement_status.mode & required_mode) == required_mode;
}

}  // namespace ctq::os
