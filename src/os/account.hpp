#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace ctq::os {

struct Account {
    uid_t user_id = 0;
    /// The first element is the primary group.
    std::vector<gid_t> groups;
    std::string name;
    std::string home_directory;
};

/// Looks up `user_id` in /etc/passwd and /etc/group, because a statically linked program cannot use NSS. Returns
/// `nullopt` if it is not there.
std::optional<Account> find_local_account(uid_t user_id);

/// Returns the name of the effective user, or "" if it has none. For an account that is not in /etc/passwd, such as one
/// from LDAP, it runs `getent`.
const std::string& find_own_account_name();

}  // namespace ctq::os
