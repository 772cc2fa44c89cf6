// Reports changes to files, through inotify.
#include <fnmatch.h>
#include <sys/inotify.h>

#include <array>
#include <map>

#include "guest/files/file_calls.hpp"

namespace berth::guest {
namespace {

constexpr std::uint32_t watched_changes =
    IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_DELETE_SELF | IN_EXCL_UNLINK;

/// A glob is tried on the file's name, on its path from the root, and on its whole path.
bool any_glob_matches(const std::vector<std::string>& globs, const Path& path, const Path& root) {
    return std::ranges::any_of(globs, [&](const std::string& glob) {
        const std::array forms{path.filename(), path.lexically_relative(root), path};
        return std::ranges::any_of(forms,
                                   [&](const Path& form) { return ::fnmatch(glob.c_str(), form.c_str(), 0) == 0; });
    });
}

ChangeKind kind_of(std::uint32_t mask) {
    if ((mask & (IN_CREATE | IN_MOVED_TO)) != 0) return ChangeKind::created;
    if ((mask & (IN_DELETE | IN_DELETE_SELF)) != 0) return ChangeKind::removed;
    if ((mask & IN_MOVED_FROM) != 0) return ChangeKind::renamed;
    return (mask & IN_MODIFY) != 0 ? ChangeKind::modified : ChangeKind::chmod;
}

/// The kernel calls a file that has no name yet `#INODE`.
bool is_unnamed(const Path& path) {
    const std::string name = path.filename();
    return name.starts_with('#') && parse_integer(name.substr(1)) && ::access(path.c_str(), F_OK) != 0;
}

Fd open_inotify() {
    const int descriptor = ::inotify_init1(0);
    if (descriptor < 0 && errno == EMFILE)
        throw Error(Code::failed_precondition, "there are more watches than fs.inotify.max_user_instances");
    return Fd(check(descriptor, "start a watch"));
}

class Watcher {
public:
    Watcher(const channel::FileCall& call, const HelperLink& link)
        : call_(call), link_(link), inotify_(open_inotify()) {}

    void add_root(const Path& root) {
        if (std::filesystem::is_directory(root)) {
            check_path(::access(root.c_str(), R_OK), "watch", root.native());
            return add({root, root}, false);
        }
        // Through its directory, since a file is often changed by being replaced.
        check_path(::access(root.c_str(), F_OK), "watch", root.native());
        const int handle = ::inotify_add_watch(inotify_.get(), root.parent_path().c_str(), watched_changes);
        places_.emplace(check_path(handle, "watch", root.native()), Place{root.parent_path(), root, true});
    }

    [[noreturn]] void run() {
        link_.send_event(FileEvent{ChangeKind::ready});
        alignas(inotify_event) std::array<char, 16 * kib> buffer;
        for (;;) {
            const ssize_t size = check(::read(inotify_.get(), buffer.data(), buffer.size()), "read changes");
            for (ssize_t at = 0; at < size;) {
                const auto* event = reinterpret_cast<const inotify_event*>(buffer.data() + at);
                at += static_cast<ssize_t>(sizeof *event + event->len);
                handle(*event);
            }
        }
    }

private:
    struct Place {
        Path path;
        Path root;
        bool only_root = false;
    };

    void report(ChangeKind kind, const Place& place) const {
        if (!call_.include.empty() && !any_glob_matches(call_.include, place.path, place.root)) return;
        FileEvent event{kind, {place.path}, {place.root}};
        try {
            if (call_.detailed && kind != ChangeKind::removed && kind != ChangeKind::renamed)
                event.entry = entry_of(place.path, true);
        } catch (const Error&) {
            event.entry.reset();  // It has gone again.
        }
        link_.send_event(event);
    }

    /// A new directory may have filled before its watch began.
    void add(const Place& place, bool is_new) {
        const int handle = ::inotify_add_watch(inotify_.get(), place.path.c_str(), watched_changes);
        if (handle < 0 && errno == ENOSPC)
            throw Error(Code::failed_precondition, "there are more directories than fs.inotify.max_user_watches");
        if (handle < 0) return;
        places_[handle] = place;
        if (!call_.recursive) return;
        std::error_code gone;
        for (std::filesystem::directory_iterator entry(place.path, gone), end; entry != end; entry.increment(gone)) {
            const Place child{entry->path(), place.root};
            if (any_glob_matches(call_.exclude, child.path, child.root)) continue;
            if (is_new) report(ChangeKind::created, child);
            if (!entry->is_symlink(gone) && entry->is_directory(gone)) add(child, is_new);
        }
    }

    void forget(const Path& directory) {
        std::erase_if(places_, [&](const auto& watched) {
            const bool below = (watched.second.path / "").native().starts_with((directory / "").native());
            if (below) ::inotify_rm_watch(inotify_.get(), watched.first);
            return below;
        });
    }

    void handle(const inotify_event& event) {
        if ((event.mask & IN_Q_OVERFLOW) != 0) return link_.send_event(FileEvent{ChangeKind::overflow});
        if ((event.mask & IN_IGNORED) != 0) places_.erase(event.wd);
        const auto found = places_.find(event.wd);
        if (found == places_.end()) return;
        Place place = found->second;
        if (event.len != 0) place.path /= event.name;
        // What happens to a directory below the root is told by its parent.
        if ((event.len == 0 || place.only_root) && place.path != place.root) return;
        if (any_glob_matches(call_.exclude, place.path, place.root)) return;
        const ChangeKind kind = kind_of(event.mask);
        if ((kind == ChangeKind::modified || kind == ChangeKind::chmod) && is_unnamed(place.path)) return;
        report(kind, place);
        if ((event.mask & IN_ISDIR) == 0 || !call_.recursive) return;
        if (kind == ChangeKind::renamed) forget(place.path);
        if (kind == ChangeKind::created) add(place, true);
    }

    const channel::FileCall& call_;
    const HelperLink& link_;
    Fd inotify_;
    std::map<int, Place> places_;
};

}  // namespace

void watch(const std::vector<Path>& roots, const channel::FileCall& call, const HelperLink& link) {
    Watcher watcher(call, link);
    for (const Path& root : roots) watcher.add_root(root);
    watcher.run();
}

}  // namespace berth::guest
