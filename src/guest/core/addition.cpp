#include "guest/core/addition.hpp"

#include <sys/stat.h>

#include <array>

namespace berth::guest {
namespace {

constexpr timespec mark{.tv_sec = 1'000'000'000, .tv_nsec = 424'242'421};

bool has_mark(const struct stat& status) {
    return status.st_mtim.tv_sec == mark.tv_sec && status.st_mtim.tv_nsec == mark.tv_nsec;
}

}  // namespace

Addition::Addition(const Path& path) {
    for (Path part = path; part.has_relative_path(); part = part.parent_path()) {
        // A new entry takes the mark from its directory.
        if (struct stat status{}; ::lstat(part.c_str(), &status) != 0 || has_mark(status)) own_.push_back(part);
    }
}

Addition::~Addition() {
    constexpr std::array times{timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT}, mark};
    for (const Path& path : own_) ::utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

bool is_marked_as_addition(const Path& path) {
    struct stat status{};
    return ::lstat(path.c_str(), &status) == 0 && has_mark(status);
}

}  // namespace berth::guest
