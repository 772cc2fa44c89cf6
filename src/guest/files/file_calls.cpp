#include "guest/files/file_calls.hpp"

#include <grp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "channel/messages.hpp"
#include "guest/core/addition.hpp"

namespace berth::guest {
namespace {

namespace fs = std::filesystem;
using channel::Call;
using channel::FileCall;

/// Without the mounts that cover parts of it.
void enter_bare_disk(const std::string& root) {
    check(::unshare(CLONE_NEWNS), "unshare");
    // A layer could not replace a file that is a mount point.
    for (const char* file : {"/etc/hostname", "/etc/machine-id"}) ::umount2(file, MNT_DETACH);
    if (!root.starts_with(channel::step_drives)) {
        check(::mount("/", "/proc", nullptr, MS_BIND, nullptr), "mount the disk");
        check(::chroot("/proc"), "chroot");
    }
    make_directories(root);
    check(::chroot(root.c_str()), "chroot");
    check(::chdir("/"), "chdir");
}

/// What vanishes or cannot be entered on the way is left out.
void list(const Path& directory, std::int64_t depth, const FileCall& call, const HelperLink& link) {
    // The dot needs the right to enter it, without which every entry would be left out.
    const Fd opened(check_path(::open((directory / ".").c_str(), O_RDONLY | O_DIRECTORY), "list", directory.native()));
    const Path after = call.after.value_or(Bytes()).value;
    for (const std::string& name : list_directory(directory)) {
        const Path path = directory / name;
        const bool is_new = path > after;
        if (!is_new && std::ranges::mismatch(path, after).in1 != path.end()) continue;
        try {
            const FileEntry entry = entry_of(path, call.detailed);
            if (is_new) link.send_event(entry);
            if (depth > 1 && entry.type == FileType::directory) list(path, depth - 1, call, link);
        } catch (const Error& error) {
            if (error.code() != Code::not_found && error.code() != Code::forbidden) throw;
        }
    }
}

void send_file(const Path& path, const FileCall& call, const HelperLink& link) {
    const Fd file(check_path(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY), "read", path.native()));
    struct stat status{};
    struct statfs filesystem{};
    check(::fstat(file.get(), &status), "stat");
    if (S_ISDIR(status.st_mode)) throw path_error("read", path.native(), EISDIR);
    if (!S_ISREG(status.st_mode)) throw Error(Code::invalid_request, quote(path.native()) + " is not a regular file");

    channel::Extent extent{std::max<std::int64_t>(call.offset, 0)};
    std::int64_t left = call.length.value_or(std::numeric_limits<std::int64_t>::max());
    if (::fstatfs(file.get(), &filesystem) == 0 && filesystem.f_blocks != 0) {
        if (call.offset < 0) extent.offset = std::max<std::int64_t>(status.st_size + call.offset, 0);
        left = std::clamp<std::int64_t>(status.st_size - extent.offset, 0, left);
        extent.length = left;
        extent.size = status.st_size;
    }
    link.send_event(extent);
    if (extent.offset != 0 && left != 0)
        check_path(::lseek(file.get(), extent.offset, SEEK_SET), "seek in", path.native());
    std::string buffer(channel::max_input, '\0');
    for (ssize_t count = 1; left > 0 && count > 0; left -= count) {
        count =
            check_path(::read(file.get(), buffer.data(), std::min(left, std::ssize(buffer))), "read", path.native());
        link.send_bytes(std::string_view(buffer).substr(0, count));
    }
}

void make_directory(const Path& path, const FileCall& call, const std::optional<Account>& owner) {
    if (fs::is_directory(path)) {
        if (call.exclusive) throw Error(Code::conflict, quote(path.native()) + " exists", Reason::path_exists);
        if (is_marked_as_addition(path)) ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
        return;
    }
    if (call.parents) {
        make_directories(path, owner);
    } else {
        check_path(::mkdir(path.c_str(), 0777), "create", path.native());
        if (owner) check_path(::chown(path.c_str(), owner->uid, owner->gid), "give away", path.native());
    }
    if (call.mode) check_path(::chmod(path.c_str(), *call.mode), "set the mode of", path.native());
}

void change(const Path& path, const FileCall& call) {
    if (call.uid || call.gid)
        check_path(::lchown(path.c_str(), call.uid.value_or(-1), call.gid.value_or(-1)), "give away", path.native());
    if (call.mode) check_path(::chmod(path.c_str(), *call.mode), "set the mode of", path.native());
}

/// Where a call's paths start, and who gets what root makes.
struct Setting {
    Path start = "/";
    std::optional<Account> owner;
    std::optional<std::string> home;

    Path resolve(const Bytes& path) const {
        return resolve_path(start, home ? Bytes{with_home(path.value, *home)} : path);
    }
};

/// Makes this process the call's user, unless root does the work.
Setting enter(const FileCall& call) {
    if (call.build_root) {
        enter_bare_disk(*call.build_root);
        return {.owner = call.owner ? std::optional(require_account(call.owner)) : std::nullopt};
    }
    if (call.root) {
        check(::chroot(call.root->c_str()), "chroot");
        check(::chdir("/"), "chdir");
        return {.owner = Account{.uid = call.uid.value_or(0), .gid = call.gid.value_or(0)}};
    }
    const Account account = require_account(call.user);
    const Path start = Path("/") / call.workdir.value_or(account.home);
    if (call.elevated) return {start, account, account.home};
    check(::setgroups(account.groups.size(), account.groups.data()), "setgroups");
    check(::setresgid(account.gid, account.gid, account.gid), "setresgid");
    check(::setresuid(account.uid, account.uid, account.uid), "setresuid");
    return {start};
}

void remove(const Path& path, bool recursive) {
    if (path.lexically_normal() == "/") throw Error(Code::invalid_request, "the root directory cannot be removed");
    std::error_code error;
    recursive ? fs::remove_all(path, error) : static_cast<std::uintmax_t>(fs::remove(path, error));
    if (error) throw path_error("remove", path.native(), error.value());
}

}  // namespace

void make_directories(const Path& path, const std::optional<Account>& owner) {
    struct stat status{};
    if (::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) return;
    if (path.has_relative_path()) make_directories(path.parent_path(), owner);
    if (::mkdir(path.c_str(), 0777) != 0) {
        const int number = errno;
        // Another request may have made it meanwhile.
        if (number == EEXIST && fs::is_directory(path)) return;
        throw path_error("create", path.native(), number);
    }
    if (owner) check_path(::chown(path.c_str(), owner->uid, owner->gid), "give away", path.native());
}

Path resolve_path(const Path& start, const Bytes& path) {
    Path whole;
    for (const Path& part : start / path.value) {
        if (!part.empty() && part != ".") whole /= part;
    }
    return whole;
}

json::value serve_file_call(Call which, const FileCall& call, HelperLink& link) {
    const Setting setting = enter(call);
    Path path = setting.resolve(call.path);
    json::value result;
    switch (which) {
        case Call::stat: return to_json(entry_of(path, call.detailed));
        case Call::unpack: return unpack(path, call, link);
        case Call::list: list(path, call.depth, call, link); return nullptr;
        case Call::read: send_file(path, call, link); return nullptr;
        case Call::remove: remove(path, call.recursive); break;
        case Call::pack: pack(path, call, link); return nullptr;
        case Call::write: result = receive_file(path, call, setting.owner, link); break;
        case Call::make_directory: make_directory(path, call, setting.owner); break;
        case Call::change: change(path, call); break;
        case Call::rename: {
            const Path source = std::exchange(path, setting.resolve(call.new_path));
            if (call.parents && fs::exists(fs::symlink_status(source)))
                make_directories(path.parent_path(), setting.owner);
            check_path(::rename(source.c_str(), path.c_str()), "rename " + quote(source.native()) + " to",
                       path.native());
            break;
        }
        case Call::watch:
        case Call::monitor:
        case Call::add_watcher: {
            std::vector<Path> roots(call.paths.size());
            std::ranges::transform(call.paths, roots.begin(), [&](const Bytes& root) { return setting.resolve(root); });
            watch(roots.empty() ? std::vector{path} : roots, call, link);
        }
        default: throw Error(Code::internal, "this is no call on files");
    }
    // A volume outlives this guest, and its callers have no other way to ask for that.
    if (call.root) ::syncfs(open_file("/", O_RDONLY).get());
    return call.detailed && which != Call::remove ? to_json(entry_of(path, true)) : result;
}

}  // namespace berth::guest
