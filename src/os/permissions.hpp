#pragma once

#include "os/file.hpp"

// Keeps a queue accessible to all the accounts that share it, regardless of the writing process's umask.

namespace ctq::os {

/// Copies the group, mode and ACL of `reference`, and under root its owner, to the new file or directory `target`.
void copy_permissions(const File& reference, const File& target);

/// True if the owner of `original`, and its group if that has write permission, keep their access once `replacement`
/// replaces it.
bool preserves_access(const File& original, const File& replacement);

}  // namespace ctq::os
