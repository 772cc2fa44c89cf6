#include "control/builds/copying.hpp"

#include "base/crypto/crypto.hpp"

namespace berth::control {
namespace {

bool is_url(const std::string& source) { return source.starts_with("http://") || source.starts_with("https://"); }

bool is_repository(const std::string& source) {
    return is_url(source) && source.substr(0, source.find_first_of("?#")).ends_with(".git");
}

std::vector<std::string> excludes_of(const Step& step, const StageState& state) {
    std::vector<std::string> excludes;
    std::size_t total = 0;
    for (const std::string& word : step.excludes) {
        total += excludes.emplace_back(state.expand(step, word)).size();
        if (total > 64 * kib) throw Error(Code::invalid_request, "there are more than 64 KiB of --exclude");
    }
    return excludes;
}

/// `--chown` may leave out the user or the group.
std::string complete_owner(std::string owner) {
    if (owner.ends_with(':')) owner.pop_back();
    return owner.empty() || owner.starts_with(':') ? "0" + owner : owner;
}

channel::FileCall destination_of(const Step& step, const StageState& state) {
    const std::string written = state.expand(step, step.words.back());
    const std::string last = Path(written).filename();
    channel::FileCall call{.path = {state.absolute(written)},
                           .parents = true,
                           .build_root = "/",
                           .owner = state.flag(step, "chown").transform(complete_owner),
                           .as_file = !last.empty() && last != "." && last != "..",
                           .chmod = state.flag(step, "chmod")};
    if (call.chmod && !changed_mode(*call.chmod, 0, false))
        throw Error(Code::invalid_request, "--chmod takes a mode such as 755 or u+x, not " + quote(*call.chmod));
    call.mode = call.chmod.and_then(parse_mode);
    if (call.mode) call.chmod.reset();
    if (state.at_home && !call.owner) call.owner = state.user();
    return call;
}

}  // namespace

Task<> Copier::close() {
    unpacked_.clear();
    return both(depot_.close(), stage_.close());
}

Task<std::string> Copier::new_place() {
    if (!depot_.running()) co_await depot_.start_base();
    co_return "/var/tmp/part-" + std::to_string(++places_);
}

Task<std::string> Copier::unpack_context(std::string context) {
    if (context.empty()) throw Error(Code::invalid_request, std::string(no_context));
    std::string& place = unpacked_[context];
    if (place.empty()) {
        place = co_await new_place();
        const Fd tar = open_file(co_await uploads_.find({job_.effective.org}, context), O_RDONLY);
        co_await depot_.unpack({.path = {"/"}, .build_root = place, .owners = false}, tar, uploads_.threads());
    }
    co_return place;
}

Task<std::string> Copier::download(std::string url, std::optional<std::string> checksum) {
    const std::string plain = url.substr(0, url.find_first_of("?#"));
    if (checksum && !checksum->starts_with("sha256:"))
        throw Error(Code::invalid_request, "--checksum must be sha256:HEX");
    std::string name = std::ranges::count(plain, '/') > 2 ? plain.substr(plain.rfind('/') + 1) : "";
    if (name.find_first_not_of('.') == std::string::npos) name = "download";
    const std::string place = co_await new_place();
    constexpr const char* script = R"sh(umask 077; curl -fsSLgR --proto =http,https --create-dirs -o "$1" -- "$0" &&
        { [ -z "$2" ] || [ "sha256:$(sha256sum <"$1")" = "$2  -" ] || ! echo "the checksum differs"; })sh";
    co_await depot_.run({.argv = {"sh", "-c", script, url, place + "/" + name, checksum.value_or("")}, .user = "root"});
    co_return place;
}

/// The URL may end in `#REF`, `#REF:DIRECTORY` or `#:DIRECTORY`.
Task<std::string> Copier::clone(std::string url, std::optional<std::string> commit, bool keep_git_dir) {
    const std::size_t hash = std::min(url.find('#'), url.size());
    if (url.find('?') < hash)
        throw Error(Code::invalid_request, "a git URL with a query is not supported: use #REF:DIRECTORY");
    const std::string fragment = url.substr(std::min(hash + 1, url.size()));
    const std::size_t colon = std::min(fragment.find(':'), fragment.size());
    const std::string place = co_await new_place();
    constexpr const char* script = R"sh(set -e; git init -q -b master "$1"; cd "$1"; git remote add origin -- "$0"
        git fetch -q --depth=1 origin -- "${2:-HEAD}"; git checkout -q --detach FETCH_HEAD
        case $(git rev-parse HEAD) in "$3"*) ;; *) echo "the checksum differs"; exit 1; esac
        git submodule -q update --init --recursive --depth=1
        [ -n "$4" ] || find . -name .git -prune -exec rm -rf {} +)sh";
    co_await depot_.run({.argv = {"sh", "-c", script, url.substr(0, hash), place, fragment.substr(0, colon),
                                  commit.value_or(""), keep_git_dir ? "keep" : ""},
                         .user = "root"});
    co_return place + (Path("/") / fragment.substr(std::min(colon + 1, fragment.size()))).lexically_normal().native();
}

Task<std::string> Copier::fingerprint(channel::FileCall pack) {
    pack.times = false;
    channel::Conduit source = co_await depot_.open(channel::Call::pack, pack);
    Sha256 hash;
    for (channel::Frame frame; (frame = co_await depot_.next(source)).type != channel::FrameType::close;)
        hash.add(frame.payload);
    co_return to_hex(hash.finish());
}

Task<Copier::Copy> Copier::prepare(const Step& step, const StageState& state, std::optional<Layer> from) {
    Copy copy{.destination = destination_of(step, state)};
    const bool adds = step.kind == StepKind::add;
    const std::optional<std::string> checksum = state.flag(step, "checksum");
    const std::vector<std::string> excludes = excludes_of(step, state);
    channel::FileCall local{.parents = state.is_on(step.flags, "parents"),
                            .exclude = excludes,
                            .expand = state.is_on(step.flags, "unpack", adds)};
    for (std::size_t i = 0; i + 1 < step.words.size(); ++i) {
        const std::string source = state.expand(step, step.words[i]);
        if (source.size() >= PATH_MAX) throw path_error("copy", source, ENAMETOOLONG);
        if (source.starts_with("git@") || source.starts_with("ssh://") || source.starts_with("git://") ||
            (is_url(source) && !adds))
            throw Error(Code::invalid_request,
                        quote(source) + " cannot be a source here: ADD takes http and https URLs");
        if (is_repository(source)) {
            const std::string place = co_await clone(source, checksum, state.is_on(step.flags, "keep-git-dir"));
            copy.parts.push_back({{.paths = {{"."}}, .exclude = excludes, .build_root = place}});
        } else if (is_url(source)) {
            const std::string place = co_await download(source, checksum);
            copy.parts.push_back(
                {{.paths = {{"*"}}, .build_root = place, .expand = state.is_on(step.flags, "unpack")}});
        } else if (checksum) {
            throw Error(Code::invalid_request, "--checksum is only for a URL");
        } else {
            local.paths.push_back({source});
        }
    }
    copy.identity = encode(copy.destination);
    if (!local.paths.empty()) {
        local.build_root = from ? "/" : co_await unpack_context(state.flag(step, "context").value_or(context_));
        copy.parts.push_back({local, from.has_value()});
        copy.from = from.value_or(Layer());
        if (from) copy.identity += from->disk.str() + encode(local);
    }
    for (const InlineFile& file : step.files) {
        const std::string place = co_await new_place();
        const std::string content = file.expands ? state.expand(step, file.content.value, true) : file.content.value;
        co_await depot_.write_file(Path(place) / Path(file.name).filename(), content, 0644);
        copy.parts.push_back({{.paths = {{"*"}}, .build_root = place}});
    }
    for (const Part& part : copy.parts) {
        try {
            if (!part.from_stage) copy.identity += co_await fingerprint(part.pack);
        } catch (const Error& error) {
            if (error.code() != Code::not_found) throw;
            throw Error(error.code(),
                        error.what() + std::string(": it is not in the context, or .dockerignore leaves it out"));
        }
    }
    co_return copy;
}

Task<> Copier::copy_into(BuildVm& target, const Copy& copy) {
    for (const Part& part : copy.parts) {
        // The agent of a worker that has yet to be upgraded would ignore these. It refuses this call, which does
        // nothing.
        if (part.pack.parents || !part.pack.exclude.empty() || copy.destination.chmod)
            co_await target.call(channel::Call::mount_for_step, json::array());
        if (part.from_stage) co_await stage_.enter(copy.from, {.disk_mib = copy.from.disk_mib});
        BuildVm& origin = part.from_stage ? stage_ : depot_;
        channel::Conduit source = co_await origin.open(channel::Call::pack, part.pack);
        channel::FileCall unpack = copy.destination;
        unpack.as_file = co_await source.next_event<bool>() && unpack.as_file && copy.parts.size() == 1;
        channel::Conduit sink = co_await target.open(channel::Call::unpack, unpack);
        for (channel::Frame frame; (frame = co_await origin.next(source)).type == channel::FrameType::data;) {
            if (!co_await target.write(sink, frame.payload)) break;
        }
        co_await target.finish(sink);
    }
}

}  // namespace berth::control
