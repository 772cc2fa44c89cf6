// Users, from the text of /etc/passwd and /etc/group. A static program cannot use the C library's lookup.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fs/files.hpp"

namespace berth::guest {

struct Account {
    std::string name;
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;
    std::string home;
    std::string shell;
};

/// `user` is a name or a uid, and may end in `:GROUP`. Root and every uid exist even if the files do not say so.
std::optional<Account> find_account(std::string_view user, std::string_view passwd, std::string_view group);

/// From the guest's own files.
std::optional<Account> find_account(const std::string& user);

/// The default is `user`. Throws `invalid_request`.
Account require_account(const std::optional<std::string>& user);

/// From the text of either file. An id without a name is its number.
std::string name_of_id(uid_t id, std::string_view accounts);

/// Empty unless it is a regular file of some size: the workload owns it, so it may be missing, huge or a FIFO.
std::string read_guest_file(const Path& path);

}  // namespace berth::guest
