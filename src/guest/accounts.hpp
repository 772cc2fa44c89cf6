// Users, from the text of /etc/passwd and /etc/group. A static program cannot use the C library's lookup.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"

namespace berth::guest {

struct Account {
    std::string name;
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;
    std::string home;
    std::string shell;
};

/// `user` is a name or a uid. Root exists even if the files do not say so.
std::optional<Account> find_account(std::string_view user, std::string_view passwd, std::string_view group);

/// From the guest's own files.
std::optional<Account> find_account(const std::string& user);

/// Empty unless it is a regular file of some size: the workload owns it, so it may be missing, huge or a FIFO.
std::string read_guest_file(const Path& path);

}  // namespace berth::guest
