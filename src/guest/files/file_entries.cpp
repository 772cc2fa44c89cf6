// Describes files.
#include <sys/stat.h>
#include <sys/xattr.h>

#include "guest/files/file_calls.hpp"

namespace berth::guest {
namespace {

constexpr std::size_t max_label_bytes = 4096;

FileType type_of(mode_t mode) {
    if (S_ISREG(mode)) return FileType::file;
    if (S_ISDIR(mode)) return FileType::directory;
    return S_ISLNK(mode) ? FileType::symlink : FileType::other;
}

Timestamp micros_of(const timespec& time) {
    constexpr std::int64_t last_second = 253'402'300'799;  // Of the year 9999.
    return (std::clamp<std::int64_t>(time.tv_sec, -last_second / 8, last_second) * 1'000'000) + (time.tv_nsec / 1000);
}

FileDetails details_of(const Path& path, const struct stat& status) {
    // A helper serves one call, so these are not kept for long.
    static const std::string users = read_guest_file("/etc/passwd");
    static const std::string groups = read_guest_file("/etc/group");
    FileDetails details{.owner = {name_of_id(status.st_uid, users)},
                        .group = {name_of_id(status.st_gid, groups)},
                        .accessed_at = micros_of(status.st_atim),
                        .changed_at = micros_of(status.st_ctim),
                        .labels = labels_of(path)};
    if (!S_ISLNK(status.st_mode)) return details;
    std::error_code dangling;
    details.resolved = {std::filesystem::canonical(path, dangling)};
    if (dangling) details.resolved = {(path.parent_path() / read_symlink(path, dangling)).lexically_normal()};
    if (struct stat target{}; ::stat(path.c_str(), &target) == 0) {
        details.resolved_type = type_of(target.st_mode);
        details.resolved_mode = target.st_mode & 07777U;
    }
    return details;
}

}  // namespace

Labels labels_of(const Path& path) {
    std::string names(max_label_bytes, '\0');
    names.resize(std::max<ssize_t>(::listxattr(path.c_str(), names.data(), names.size()), 0));
    Labels labels;
    std::size_t room = max_label_bytes;
    for (const std::string& name : split(names, '\0')) {
        if (!name.starts_with(label_prefix) || !is_utf8(name) || room == 0) continue;
        std::string value(room, '\0');
        const ssize_t size = ::getxattr(path.c_str(), name.c_str(), value.data(), value.size());
        if (size < 0) continue;
        value.resize(size);
        room -= size;
        if (is_utf8(value)) labels[name.substr(label_prefix.size())] = value;
    }
    return labels;
}

FileEntry entry_of(const Path& path, bool detailed) {
    struct stat status{};
    check_path(::lstat(path.c_str(), &status), "stat", path.native());
    FileEntry entry{.path = {path},
                    .type = type_of(status.st_mode),
                    .size = status.st_size,
                    .mode = status.st_mode & 07777U,
                    .modified_at = micros_of(status.st_mtim),
                    .uid = status.st_uid,
                    .gid = status.st_gid,
                    .links = static_cast<std::int64_t>(status.st_nlink)};
    if (std::error_code ignored; entry.type == FileType::symlink) entry.target = Bytes{read_symlink(path, ignored)};
    if (detailed) entry.details = details_of(path, status);
    return entry;
}

}  // namespace berth::guest
