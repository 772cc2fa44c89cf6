#include "guest/core/accounts.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"

namespace berth::guest {
namespace {

/// All ones is no id: to the kernel it means "leave unchanged", which would leave the process root.
std::optional<uid_t> parse_id(std::string_view text) {
    const std::optional<std::int64_t> id = parse_integer(text);
    if (!id || *id < 0 || *id >= 0xffff'ffff) return std::nullopt;
    return static_cast<uid_t>(*id);
}

/// Splits only the lines that mention `word`, since this runs for every command.
std::vector<std::vector<std::string>> entries_with(std::string_view word, std::string_view text) {
    std::vector<std::vector<std::string>> entries;
    for (std::size_t at = text.find(word); at < text.size(); at = text.find(word, at)) {
        const std::size_t start = text.rfind('\n', at) + 1;
        at = std::min(text.find('\n', at), text.size());
        entries.push_back(split(text.substr(start, at - start), ':'));
    }
    return entries;
}

std::optional<gid_t> find_group(std::string_view name, std::string_view group) {
    if (name.empty() || name.contains('\n')) return std::nullopt;
    for (const auto& fields : entries_with(name, group)) {
        if (fields.size() >= 3 && fields[0] == name) return parse_id(fields[2]);
    }
    return parse_id(name == "root" ? "0" : name);
}

}  // namespace

std::optional<Account> find_account(std::string_view user, std::string_view passwd, std::string_view group) {
    if (const std::size_t colon = user.find(':'); colon != std::string_view::npos) {
        std::optional<Account> account = find_account(user.substr(0, colon), passwd, "");
        const std::optional<gid_t> gid = find_group(user.substr(colon + 1), group);
        if (!account || !gid) return std::nullopt;
        account->gid = *gid;
        account->groups = {*gid};
        return account;
    }
    if (user.empty() || user.contains('\n')) return std::nullopt;
    for (const auto& fields : entries_with(user, passwd)) {
        if (fields.size() < 7 || fields[0].empty() || (fields[0] != user && fields[2] != user)) continue;
        const std::optional<uid_t> uid = parse_id(fields[2]);
        const std::optional<gid_t> gid = parse_id(fields[3]);
        if (!uid || !gid) continue;
        Account account{fields[0], *uid, *gid, {*gid}, fields[5], fields[6]};
        for (const auto& entry : entries_with(account.name, group)) {
            if (entry.size() < 4 || std::ranges::count(split(entry[3], ','), account.name) == 0) continue;
            if (const std::optional<gid_t> id = parse_id(entry[2])) account.groups.push_back(*id);
        }
        return account;
    }
    if (user == "root" || user == "0") return Account{"root", 0, 0, {0}, "/", "/bin/sh"};
    if (const std::optional<uid_t> uid = parse_id(user))
        return Account{std::string(user), *uid, 0, {0}, "/", "/bin/sh"};
    return std::nullopt;
}

std::string name_of_id(uid_t id, std::string_view accounts) {
    std::string number = std::to_string(id);
    for (const auto& fields : entries_with(number, accounts)) {
        if (fields.size() >= 3 && fields[2] == number) return fields[0].substr(0, 256);
    }
    return number;
}

std::string read_guest_file(const Path& path) {
    // Lists of blocked hosts reach several megabytes.
    constexpr std::int64_t most = 16 * mib;
    const Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    struct stat status{};
    if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > most) return "";
    return read_all(file, most);
}

std::optional<Account> find_account(const std::string& user) {
    return find_account(user, read_guest_file("/etc/passwd"), read_guest_file("/etc/group"));
}

Account require_account(const std::optional<std::string>& user) {
    const std::string name = user.value_or("user");
    std::optional<Account> account = find_account(name);
    if (!account) throw Error(Code::invalid_request, "the sandbox has no user " + quote(name), Reason::unknown_user);
    return std::move(*account);
}

}  // namespace berth::guest
