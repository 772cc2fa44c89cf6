#include "control/builds/copying.hpp"

#include "base/crypto/crypto.hpp"

namespace berth::control {
namespace {

std::uint32_t octal_mode(const std::string& text) {
    if (const std::optional<std::uint32_t> mode = parse_mode(text)) return *mode;
    throw Error(Code::invalid_request, "--chmod takes an octal mode, not " + quote(text));
}

std::optional<std::string> flag_of(const Step& step, const StageState& state, const std::string& name) {
    return step.flags.contains(name) ? std::optional(state.expand(step, step.flags.at(name))) : std::nullopt;
}

bool is_url(const std::string& source) { return source.starts_with("http://") || source.starts_with("https://"); }

}  // namespace

Task<> Copier::close() { return both(depot_.close(), stage_.close()); }

Task<std::string> Copier::new_place() {
    if (!depot_.running()) co_await depot_.start_base();
    co_return "/var/tmp/part-" + std::to_string(++places_);
}

Task<> Copier::add_context_files(std::string context, std::vector<Bytes> patterns, bool expand) {
    if (context.empty()) throw Error(Code::invalid_request, "the build has no context to copy from");
    std::string& place = unpacked_[context];
    if (place.empty()) {
        place = co_await new_place();
        const Fd tar = open_file(co_await uploads_.find({job_.effective.org}, context), O_RDONLY);
        co_await depot_.unpack({.path = {"/"}, .build_root = place, .owners = false}, tar, uploads_.threads());
    }
    parts_.push_back({{.paths = std::move(patterns), .build_root = place, .expand = expand}});
}

Task<> Copier::add_download(std::string url, std::optional<std::string> checksum) {
    const std::string plain = url.substr(0, url.find_first_of("?#"));
    if (plain.ends_with(".git"))
        throw Error(Code::invalid_request, "ADD of a git repository is not supported: RUN git clone");
    if (checksum && !checksum->starts_with("sha256:"))
        throw Error(Code::invalid_request, "--checksum must be sha256:HEX");
    std::string name = std::ranges::count(plain, '/') > 2 ? plain.substr(plain.rfind('/') + 1) : "";
    if (name.find_first_not_of('.') == std::string::npos) name = "download";
    const std::string place = co_await new_place();
    constexpr const char* script = R"sh(umask 077; curl -fsSLgR --proto =http,https --create-dirs -o "$1" -- "$0" &&
        { [ -z "$2" ] || [ "sha256:$(sha256sum <"$1")" = "$2  -" ] || ! echo "the checksum differs"; })sh";
    co_await depot_.run({.argv = {"sh", "-c", script, url, place + "/" + name, checksum.value_or("")}, .user = "root"});
    parts_.push_back({{.paths = {{"*"}}, .build_root = place}});
}

Task<std::string> Copier::fingerprint(channel::FileCall pack) {
    pack.times = false;
    channel::Conduit source = co_await depot_.open(channel::Call::pack, pack);
    Sha256 hash;
    for (channel::Frame frame; (frame = co_await depot_.next(source)).type != channel::FrameType::close;)
        hash.add(frame.payload);
    co_return to_hex(hash.finish());
}

Task<std::string> Copier::prepare(const Step& step, const StageState& state, std::optional<Layer> from) {
    const std::string written = state.expand(step, step.words.back());
    const std::string last = Path(written).filename();
    destination_ = {.path = {state.absolute(written)},
                    .parents = true,
                    .mode = flag_of(step, state, "chmod").transform(octal_mode),
                    .build_root = "/",
                    .owner = flag_of(step, state, "chown"),
                    .as_file = !last.empty() && last != "." && last != ".."};
    if (state.at_home && !destination_.owner) destination_.owner = state.user();
    parts_.clear();
    std::vector<Bytes> patterns;
    for (std::size_t i = 0; i + 1 < step.words.size(); ++i) {
        const std::string source = state.expand(step, step.words[i]);
        if (source.size() >= PATH_MAX) throw path_error("copy", source, ENAMETOOLONG);
        if (source.starts_with("git@") || (is_url(source) && step.kind != StepKind::add))
            throw Error(Code::invalid_request,
                        quote(source) + " cannot be a source here: ADD takes http and https URLs");
        if (is_url(source)) {
            co_await add_download(source, flag_of(step, state, "checksum"));
        } else if (step.flags.contains("checksum")) {
            throw Error(Code::invalid_request, "--checksum is only for a URL");
        } else {
            patterns.push_back({source});
        }
    }
    std::string identity = encode(destination_);
    if (from && !patterns.empty()) {
        from_ = *from;
        parts_.push_back({{.paths = patterns, .build_root = "/"}, true});
        identity += from_.disk.str() + encode(patterns);
    } else if (!patterns.empty()) {
        co_await add_context_files(flag_of(step, state, "context").value_or(context_), std::move(patterns),
                                   step.kind == StepKind::add);
    }
    for (const InlineFile& file : step.files) {
        const std::string place = co_await new_place();
        const std::string content = file.expands ? state.expand(step, file.content.value, true) : file.content.value;
        co_await depot_.write_file(Path(place) / Path(file.name).filename(), content, 0644);
        parts_.push_back({{.paths = {{"*"}}, .build_root = place}});
    }
    for (const Part& part : parts_) {
        try {
            if (!part.from_stage) identity += co_await fingerprint(part.pack);
        } catch (const Error& error) {
            if (error.code() != Code::not_found) throw;
            throw Error(error.code(),
                        error.what() + std::string(": it is not in the context, or .dockerignore leaves it out"));
        }
    }
    co_return identity;
}

Task<> Copier::copy_into(BuildVm& target) {
    for (const Part& part : parts_) {
        if (part.from_stage) co_await stage_.enter(from_, {.disk_mib = from_.disk_mib});
        BuildVm& origin = part.from_stage ? stage_ : depot_;
        channel::Conduit source = co_await origin.open(channel::Call::pack, part.pack);
        channel::FileCall unpack = destination_;
        unpack.as_file = co_await source.next_event<bool>() && destination_.as_file && parts_.size() == 1;
        channel::Conduit sink = co_await target.open(channel::Call::unpack, unpack);
        for (channel::Frame frame; (frame = co_await origin.next(source)).type == channel::FrameType::data;) {
            if (!co_await target.write(sink, frame.payload)) break;
        }
        co_await target.finish(sink);
    }
}

}  // namespace berth::control
