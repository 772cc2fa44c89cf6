// Writing one file. Its bytes collect in a file with no name, so that nothing changes unless all of them arrive.
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/scope_exit.hpp"
#include "guest/files/file_calls.hpp"

namespace berth::guest {
namespace {

Path follow_links(Path path) {
    for (int hops = 0; hops < 40; ++hops) {
        std::error_code no_link;
        const Path target = std::filesystem::read_symlink(path, no_link);
        if (no_link) return path;
        path = path.parent_path() / target;
    }
    throw path_error("write", path.native(), ELOOP);
}

void write_fully(const Fd& file, std::string_view bytes, const Path& path) {
    while (!bytes.empty())
        bytes.remove_prefix(check_path(::write(file.get(), bytes.data(), bytes.size()), "write", path.native()));
}

/// The first way is root's, and the second needs /proc.
int give_name(const Fd& staged, const Path& path) {
    if (::linkat(staged.get(), "", AT_FDCWD, path.c_str(), AT_EMPTY_PATH) == 0) return 0;
    return errno != ENOENT ? -1
                           : ::linkat(AT_FDCWD, path_of(staged).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW);
}

void sync_name(const Path& path) {
    if (const Fd directory(::open(path.parent_path().c_str(), O_RDONLY)); directory) ::fsync(directory.get());
}

void mark(const Fd& file, const Path& path, const channel::FileCall& call, const std::optional<Account>& owner) {
    struct stat status{};
    if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return;
    // The kernel's own files may have no owner to change.
    if (owner && (status.st_uid != owner->uid || status.st_gid != owner->gid))
        std::ignore = ::fchown(file.get(), owner->uid, owner->gid);
    for (const auto& [name, value] : call.labels)
        check_path(::fsetxattr(file.get(), (std::string(label_prefix) + name).c_str(), value.data(), value.size(), 0),
                   "label", path.native());
}

/// Under its own name at once, so that a watcher sees it made and written. False if another came first.
bool create_from(const Fd& staged, const Path& path, std::int64_t size) {
    check_path(::fsync(staged.get()), "write", path.native());
    const int linked = give_name(staged, path);
    if (linked != 0 && errno == EEXIST) return false;
    check_path(linked, "write", path.native());
    std::ignore = ::truncate(path.c_str(), size);
    sync_name(path);
    return true;
}

/// False if the file is a mount point, or its directory does not let this user replace it.
bool replace_with(const Fd& staged, const Path& path) {
    const Path temporary = path.parent_path() / temporary_name();
    check_path(::fsync(staged.get()), "write", path.native());
    check_path(give_name(staged, temporary), "write", path.native());
    const ScopeExit tidy([&] { ::unlink(temporary.c_str()); });
    if (::rename(temporary.c_str(), path.c_str()) != 0) {
        if (errno == EBUSY || errno == EPERM) return false;
        throw path_error("write", path.native());
    }
    sync_name(path);
    return true;
}

void copy_in_place(const Fd& staged, const Path& path, const channel::FileCall& call,
                   const std::optional<Account>& owner) {
    const int flags =
        O_WRONLY | O_CREAT | O_NOCTTY | O_NONBLOCK | (call.append ? O_APPEND : O_TRUNC) | (call.exclusive ? O_EXCL : 0);
    const Fd file(check_path(::open(path.c_str(), flags, 0666), "write", path.native()));
    if (call.mode) check_path(::fchmod(file.get(), *call.mode), "set the mode of", path.native());
    std::string buffer(mib, '\0');
    for (ssize_t offset = 0, count = 1; count > 0; offset += count) {
        count = check(::pread(staged.get(), buffer.data(), buffer.size(), offset), "read");
        write_fully(file, std::string_view(buffer).substr(0, count), path);
    }
    for (const auto& [name, value] : call.in_place ? labels_of(path) : Labels())
        ::fremovexattr(file.get(), (std::string(label_prefix) + name).c_str());
    mark(file, path, call, owner);
    ::fsync(file.get());
}

}  // namespace

std::int64_t receive_file(Path path, const channel::FileCall& call, const std::optional<Account>& owner,
                          HelperLink& link) {
    if (call.path.value.ends_with('/')) throw path_error("write", call.path.value, EISDIR);
    path = follow_links(path);
    if (call.parents) make_directories(path.parent_path(), owner);
    struct stat old{};
    const bool exists = ::stat(path.c_str(), &old) == 0;
    if (!exists && errno != ENOENT) throw path_error("write", path.native());
    if (exists && S_ISDIR(old.st_mode)) throw path_error("write", path.native(), EISDIR);
    if (exists && call.exclusive) throw path_error("write", path.native(), EEXIST);
    check_path(::access((exists ? path : path.parent_path()).c_str(), W_OK), "write", path.native());

    Fd staged(::open(path.parent_path().c_str(), O_TMPFILE | O_RDWR, 0666));
    if (!staged && errno == ENOSPC) throw path_error("write", path.native());
    const bool beside = staged && (!exists || S_ISREG(old.st_mode));
    if (!beside) staged.reset(::open("/tmp", O_TMPFILE | O_RDWR, 0600));
    if (!staged) staged = memory_file("upload");

    std::int64_t size = 0;
    for (std::string_view part; !(part = link.read()).empty(); size += std::ssize(part))
        write_fully(staged, part, path);
    if (beside) mark(staged, path, call, owner);
    if (call.mode || exists) ::fchmod(staged.get(), call.mode.value_or(old.st_mode & 0777U));
    if (beside && !exists && (call.in_place || call.exclusive)) {
        if (create_from(staged, path, size)) return size;
        if (call.exclusive) throw path_error("write", path.native(), EEXIST);
    }
    if (!beside || call.append || call.in_place || !replace_with(staged, path))
        copy_in_place(staged, path, call, owner);
    return size;
}

}  // namespace berth::guest
