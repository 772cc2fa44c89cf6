#include "guest/core/disk_file.hpp"

#include <sys/stat.h>

#include "base/error.hpp"
#include "base/scope_exit.hpp"
#include "guest/core/accounts.hpp"
#include "guest/core/addition.hpp"

namespace berth::guest {
namespace {

void append_after(const Path& path, const std::string& old, const std::string& text) {
    const Addition addition(path);
    std::error_code ignored;
    std::filesystem::create_directories(path.parent_path(), ignored);
    const Fd file(::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644));
    // One that is too large to read may have the text already.
    if (old.empty() && ::lseek(file.get(), 0, SEEK_END) > 0) return;
    const std::string added = (old.empty() || old.ends_with('\n') ? "" : "\n") + text;
    std::ignore = ::write(file.get(), added.data(), added.size());
}

}  // namespace

void append_line(const Path& path, const std::string& text) { append_after(path, read_guest_file(path), text); }

void ensure_line(const Path& path, std::string_view mark, const std::string& text) {
    if (const std::string old = read_guest_file(path); old.empty() || !old.contains(mark))
        append_after(path, old, text);
}

void add_directory(const Path& path, mode_t mode) {
    const Addition addition(path);
    // The umask would take bits away.
    if (::mkdir(path.c_str(), mode) == 0) ::chmod(path.c_str(), mode);
}

void rewrite_file(const Path& path, const std::function<std::optional<std::string>(const std::string&)>& change) {
    const Fd directory = open_file(path.parent_path(), O_PATH | O_DIRECTORY);
    const Fd existing(::openat(directory.get(), path.filename().c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    struct stat old{.st_mode = S_IFREG | 0644};
    if (existing) check(::fstat(existing.get(), &old), "stat");
    const std::optional<std::string> content =
        S_ISREG(old.st_mode) ? change(existing ? read_guest_file(path_of(existing)) : "") : std::nullopt;
    if (!content) return;
    const std::string temporary = temporary_name();
    const Fd file(check(::openat(directory.get(), temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                        "create a file"));
    const ScopeExit tidy([&] { ::unlinkat(directory.get(), temporary.c_str(), 0); });
    write_at(file, *content, 0);
    check(::fchown(file.get(), old.st_uid, old.st_gid), "chown");
    check(::fchmod(file.get(), old.st_mode & 0666U), "chmod");
    check(::fsync(file.get()), "fsync");
    check(::renameat(directory.get(), temporary.c_str(), directory.get(), path.filename().c_str()), "rename");
}

}  // namespace berth::guest
