#include "os/account.hpp"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdio>
#include <memory>

#include "os/process.hpp"

namespace ctq::os {

std::optional<Account> find_local_account(uid_t user_id) {
    using Stream = std::unique_ptr<FILE, int (*)(FILE*)>;
    const Stream passwd_file(std::fopen("/etc/passwd", "re"), std::fclose);
    const Stream group_file(std::fopen("/etc/group", "re"), std::fclose);
    if (!passwd_file || !group_file) return std::nullopt;
    const passwd* passwd_entry = ::fgetpwent(passwd_file.get());
    while (passwd_entry != nullptr && passwd_entry->pw_uid != user_id) passwd_entry = ::fgetpwent(passwd_file.get());
    if (passwd_entry == nullptr) return std::nullopt;

    Account account{user_id, {passwd_entry->pw_gid}, passwd_entry->pw_name, passwd_entry->pw_dir};
    while (const group* group_entry = ::fgetgrent(group_file.get())) {
        for (char** name = group_entry->gr_mem; *name != nullptr; ++name) {
            if (*name == account.name) account.groups.push_back(group_entry->gr_gid);
        }
    }
    return account;
}

const std::string& find_own_account_name() {
    static const std::string name = [] {
        if (const auto account = find_local_account(::geteuid())) return account->name;
        const std::string passwd_line = read_command_output({"getent", "passwd", std::to_string(::geteuid())}, 5s);
        return passwd_line.contains(':') ? passwd_line.substr(0, passwd_line.find(':')) : "";
    }();
    return name;
}

}  // namespace ctq::os
