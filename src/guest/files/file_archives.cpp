// Trees as tars: for `berth cp`, and by Docker's rules for builds.
#include <fnmatch.h>

#include <set>

#include "archive/pack.hpp"
#include "archive/unpack.hpp"
#include "base/text.hpp"
#include "guest/core/addition.hpp"
#include "guest/files/file_calls.hpp"
#include "guest/trust/trust.hpp"
#include "model/templates/ignore_rules.hpp"

namespace berth::guest {
namespace {

namespace fs = std::filesystem;

/// A pattern with wildcards may match nothing. A plain name must exist. If `deep`, a `**` stands for any directories.
std::vector<Path> matches_of(const Bytes& pattern, bool deep) {
    std::vector<Path> found{"/"};
    for (const Path& part : resolve_path("/", pattern).lexically_normal().relative_path()) {
        std::vector<Path> next;
        for (const Path& directory : found) {
            if (part.native().find_first_of("*?[\\") == std::string::npos) {
                next.push_back(directory / part);
            } else if (deep && part == "**" && fs::is_directory(directory)) {
                next.push_back(directory);
                std::ranges::copy(fs::recursive_directory_iterator(directory), std::back_inserter(next));
            } else if (fs::is_directory(directory)) {
                for (const std::string& name : list_directory(directory)) {
                    if (::fnmatch(part.c_str(), name.c_str(), 0) == 0) next.push_back(directory / name);
                }
            }
        }
        found = std::move(next);
    }
    std::erase_if(found, [](const Path& path) { return !fs::exists(path); });
    if (found.empty() && pattern.value.find_first_of("*?[") == std::string::npos)
        throw path_error("copy", pattern.value, ENOENT);
    return found;
}

/// Every disk has been booted, which has put these there.
bool is_from_boot(const Path& file) {
    constexpr std::array names{"/etc/hostname", "/etc/hosts", "/etc/machine-id", "/etc/resolv.conf", "/lost+found"};
    if (std::ranges::count(names, file.native()) != 0 || Trust::is_own_bundle(file)) return true;
    if (!is_marked_as_addition(file)) return false;
    return !fs::is_directory(fs::symlink_status(file)) ||
           std::ranges::all_of(list_directory(file),
                               [&](const std::string& name) { return is_from_boot(file / name); });
}

/// Each match keeps its path, from the root or else from a `/./` in its pattern.
void pack_with_parents(const channel::FileCall& call, const IgnoreRules& excluded, const HelperLink& link) {
    Path start;
    std::set<Path> matches;
    const auto choose = [&](const std::string& name) {
        const Path path = start / name;
        const auto below = matches.lower_bound(path);
        bool wanted = below != matches.end() && std::ranges::mismatch(path, *below).in1 == path.end();
        for (Path above = path; !wanted && above != "/";) wanted = matches.contains(above = above.parent_path());
        const bool is_left_out = excluded.ignores(name) || (call.build_root == "/" && is_from_boot(path));
        return wanted && !is_left_out ? tar::PackOptions::Choice::take : tar::PackOptions::Choice::skip;
    };
    tar::Packer packer([&](std::string_view bytes) { link.send_bytes(bytes); }, {call.times, call.owners, choose});
    link.send_event(false);
    for (const Bytes& pattern : call.paths) {
        const std::size_t pivot = pattern.value.find("/./");
        const std::vector<Path> found = matches_of(pattern, true);
        matches = {found.begin(), found.end()};
        for (const Path& directory :
             matches_of({pivot == std::string::npos ? "/" : pattern.value.substr(0, pivot)}, true))
            packer.add((start = directory) / "", ".");
    }
    packer.finish();
}

void pack_for_build(const channel::FileCall& call, const HelperLink& link) {
    const IgnoreRules excluded(join(call.exclude, "\n"), "--exclude");
    if (call.parents) return pack_with_parents(call, excluded, link);
    Path directory;
    const auto choose = [&](const std::string& name) {
        using enum tar::PackOptions::Choice;
        if (call.build_root == "/" && !directory.empty() && is_from_boot(directory / name)) return skip;
        return !excluded.ignores(name) ? take : excluded.may_spare_below(name) ? look_inside : skip;
    };
    tar::Packer packer([&](std::string_view bytes) { link.send_bytes(bytes); }, {call.times, call.owners, choose});
    std::vector<Path> sources;
    for (const Bytes& pattern : call.paths) std::ranges::move(matches_of(pattern, false), std::back_inserter(sources));
    const auto expands = [&](const Path& source) { return call.expand && tar::is_archive(source); };
    link.send_event(sources.size() == 1 && !fs::is_directory(sources[0]) && !expands(sources[0]));
    for (const Path& source : sources) {
        if (expands(source)) {
            packer.add_members(source);
        } else {
            directory = fs::is_directory(source) ? fs::canonical(source) : Path();
            packer.add(fs::canonical(source), directory.empty() ? source.filename() : ".");
        }
    }
    packer.finish();
}

/// As BuildKit reads `--chown`: a number alone is the group's too.
Account owner_named(const std::string& name) {
    Account account = require_account(name);
    if (parse_integer(name)) account.gid = account.uid;
    return account;
}

}  // namespace

void pack(const Path& path, const channel::FileCall& call, const HelperLink& link) {
    if (call.build_root) return pack_for_build(call, link);
    const std::string name = Path(call.path.value).filename();
    const bool inside = name == "." || name == ".." || !path.has_filename();
    // As for cp, a slash at the end leads through a link.
    const Path source = call.follow ? fs::canonical(path) : inside || name.empty() ? path / "" : path;
    const fs::file_status status = fs::symlink_status(source);
    if (!fs::exists(status)) throw path_error("read", path.native(), ENOENT);
    link.send_event(!fs::is_directory(status));
    tar::Packer packer([&](std::string_view bytes) { link.send_bytes(bytes); }, {});
    packer.add(source, inside ? "." : path.filename());
    packer.finish();
}

std::int64_t unpack(const Path& path, const channel::FileCall& call, HelperLink& link) {
    const std::optional<Account> owner = call.owner.transform(owner_named);
    tar::UnpackOptions options{.privileged = call.build_root && call.owners, .layer = call.layer};
    if (call.mode) options.mode = [&](mode_t) { return call.mode.value_or(0); };
    if (call.chmod)
        options.mode = [&](mode_t own) {
            return changed_mode(call.chmod.value_or(""), own & 07777U, S_ISDIR(own)).value_or(own);
        };
    if (owner) options.owner = {owner->uid, owner->gid};
    const bool renamed = call.as_file && !fs::is_directory(path);
    if (renamed) options.top = path.filename();
    const Path directory = renamed ? path.parent_path() : path;
    if (call.parents) make_directories(directory, owner);

    const std::int64_t count = tar::unpack([&] { return link.read(); }, directory, options);
    // Success must mean that the sender has finished too.
    while (!link.read().empty()) {
    }
    if (const Fd opened(::open(directory.c_str(), O_RDONLY)); opened && !call.build_root) ::syncfs(opened.get());
    return count;
}

}  // namespace berth::guest
