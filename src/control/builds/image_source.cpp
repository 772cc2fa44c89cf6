#include "control/builds/image_source.hpp"

#include <sys/stat.h>

#include <csignal>

#include "base/async/socket.hpp"
#include "base/crypto/crypto.hpp"
#include "base/process/subprocess.hpp"

namespace berth::control {
namespace {

constexpr std::size_t max_manifest = 4 * mib;

/// The shell stays as the first process, whose end takes the others along. $0 is the directory and $1 the uid.
constexpr const char* confine_tool = R"(mount --bind "$0" /var/tmp && cd /var/tmp && id=$1 && shift &&
setpriv --reuid "$id" --regid "$id" --clear-groups --no-new-privs --bounding-set -all "$@"; exit)";

std::vector<std::string> tool_environment() {
    std::vector<std::string> variables{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/var/tmp", "TMPDIR=/var/tmp",
                                       "XDG_RUNTIME_DIR=/var/tmp", "REGISTRY_AUTH_FILE=/proc/self/fd/3"};
    for (const char* name :
         {"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE"}) {
        if (const char* value = ::secure_getenv(name)) variables.push_back(std::string(name) + "=" + value);
    }
    return variables;
}

Error bad_image(const std::string& why) { return {Code::invalid_request, "the image is not usable: " + why}; }

std::string blob_name(const json::value& written) {
    const auto digest = from_json<std::string>(written);
    if (!digest.starts_with("sha256:") || !is_lower_hex(digest.substr(7)))
        throw bad_image("it has the digest " + quote(digest));
    return digest.substr(7);
}

}  // namespace

ImageSource::~ImageSource() {
    std::error_code ignored;
    std::filesystem::remove_all(directory_, ignored);
}

Task<std::string> ImageSource::skopeo(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"skopeo", "--override-os=linux", "--override-arch=amd64"});
    return run_confined(std::move(arguments));
}

Task<std::string> ImageSource::run_confined(std::vector<std::string> arguments) {
    const TimeSource& clock = clock_of(co_await boost::asio::this_coro::executor);
    const uid_t user = confined_uid(::getpid());
    check(::chown(directory_.c_str(), user, user), "chown");
    const Fd credentials = memory_file("credentials", credentials_);
    const Fd output = memory_file("output");
    const Fd errors = memory_file("errors");
    arguments.insert(arguments.begin(), {"unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh",
                                         "-c", confine_tool, directory_, std::to_string(user)});
    const Subprocess process = Subprocess::spawn({.argv = std::move(arguments),
                                                  .environment = tool_environment(),
                                                  .descriptors = {-1, output.get(), errors.get(), credentials.get()}});
    ScopeExit end([&] {
        process.signal(SIGKILL);
        process.wait(clock.after(5s));
        process.reap();
    });
    AsyncFd ended(co_await boost::asio::this_coro::executor, process.end_notifier());
    while (!co_await ended.wait_readable(clock.after(200ms))) {
        uploads_.require_room();
        if (std::cmp_greater(file_size(output) + file_size(errors), max_manifest))
            throw bad_image("its manifest is too large");
        co_await progress_.check();
    }
    end.dismiss();
    if (process.reap() == 0) co_return read_file(path_of(output), max_manifest);
    const std::string said = read_file(path_of(errors), max_manifest);
    const std::size_t start = said.rfind("msg=");
    throw Error(Code::failed_precondition,
                "cannot get the image: " +
                    printable(split(trim(said.substr(start == std::string::npos ? 0 : start + 4)), '\n')[0], 1000));
}

Task<std::string> ImageSource::inspect(std::string reference, std::vector<std::string> options) {
    options.insert(options.begin(), "inspect");
    if (on_loopback_) options.emplace_back("--tls-verify=false");
    options.push_back(std::move(reference));
    return skopeo(std::move(options));
}

Task<std::string> ImageSource::find_in_registry(std::string reference,
                                                const std::map<std::string, RegistryLogin>& logins,
                                                const std::vector<std::string>& permitted) {
    if (reference.empty() ||
        to_lower(reference).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-:/@") != std::string::npos)
        throw Error(Code::invalid_request, quote(reference) + " is not the name of an image");
    const std::string first = split(reference, '/')[0];
    const bool named = reference.contains('/') && (first.find_first_of(".:") != std::string::npos ||
                                                   first == "localhost" || first != to_lower(first));
    const std::string registry = named ? first : "docker.io";
    // The host fetches the image, and can reach what no sandbox can.
    if (std::ranges::count(permitted, "*") == 0 && std::ranges::count(permitted, to_lower(registry)) == 0)
        throw Error(Code::forbidden, "the operator has not given the organization the registry " + quote(registry));
    const std::string host = split(registry, ':')[0];
    on_loopback_ =
        host == "localhost" || (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
    if (const auto login = logins.find(logins.contains(registry) ? registry : "*"); login != logins.end()) {
        json::object hosts;
        hosts[registry] = json::object{{"auth", to_base64(login->second.username + ":" + login->second.password)}};
        credentials_ = to_text(json::object{{"auths", hosts}});
    }

    // Written out, so that skopeo cannot read another host into it.
    if (!named) reference.insert(0, "docker.io/");
    const std::size_t at = reference.find('@');
    const std::string repository = reference.substr(0, std::min(at, reference.find(':', registry.size())));
    if (at != std::string::npos) reference = repository + reference.substr(at);
    const std::string digest = "sha256:" + sha256_hex(co_await inspect("docker://" + reference, {"--raw"}));
    if (at != std::string::npos && !reference.ends_with(digest))
        throw bad_image("it does not have the digest that was asked for");
    pinned_ = "docker://" + repository + "@" + digest;
    co_return digest;
}

Task<std::string> ImageSource::use_upload(std::string digest) {
    std::filesystem::create_hard_link(co_await uploads_.find({progress_.build.org}, digest),
                                      directory_ / "archive.tar");
    co_return digest;
}

/// The directory has been another's to write to.
Fd ImageSource::open_fetched(const std::string& name) const {
    Fd folder = open_file(directory_, O_PATH | O_DIRECTORY);
    for (const Path& part : blobs_) folder = open_file(path_of(folder) / part, O_PATH | O_DIRECTORY | O_NOFOLLOW);
    Fd file = open_file(path_of(folder) / name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (!std::filesystem::is_regular_file(path_of(file))) throw bad_image(quote(name) + " is no file");
    return file;
}

Task<> ImageSource::read_archive() {
    blobs_ = "image";
    if (!co_await attempt(discard(skopeo({"copy", "--quiet", "docker-archive:archive.tar", "dir:image"})))) co_return;
    // skopeo would give the archive's files their owners, which it has no right to do.
    co_await run_confined({"tar", "--extract", "--file=archive.tar", "--one-top-level=layout"});
    if (!std::filesystem::exists(std::filesystem::symlink_status(directory_ / "layout/index.json")))
        throw bad_image("it is neither an OCI archive nor one of `docker save` with one image");
    co_await skopeo({"copy", "--quiet", "oci:layout", "dir:image"});
}

Task<ImageSource::Image> ImageSource::describe() {
    Image image;
    try {
        json::value description;
        if (pinned_.empty()) {
            co_await read_archive();
            const json::value manifest = parse_untrusted_json(read_all(open_fetched("manifest.json"), max_manifest));
            description = parse_untrusted_json(
                read_all(open_fetched(blob_name(manifest.at("config").at("digest"))), max_manifest));
            for (const json::value& layer : manifest.at("layers").as_array())
                image.layers.push_back(blob_name(layer.at("digest")));
        } else {
            description = parse_untrusted_json(co_await inspect(pinned_, {"--raw", "--config"}));
            const json::value summary = parse_untrusted_json(co_await inspect(pinned_, {"--no-tags"}));
            for (const json::value& layer : summary.at("Layers").as_array()) image.layers.push_back(blob_name(layer));
        }
        if (description.at("architecture") != "amd64" || description.at("os") != "linux")
            throw bad_image("it is not for linux/amd64");
        if (const json::value* config = description.as_object().if_contains("config");
            config != nullptr && config->is_object())
            image.config = config->get_object();
    } catch (const std::logic_error&) {
        throw bad_image("its manifest is neither OCI's nor version 2 of Docker's");
    }
    if (image.layers.size() > 256) throw bad_image("it has more than 256 layers");
    co_return image;
}

Task<> ImageSource::download(const Image& image, std::size_t first) {
    std::vector<std::string> arguments{"copy", "--quiet", "--retry-times=2"};
    if (on_loopback_) arguments.emplace_back("--src-tls-verify=false");
    if (first == 0) {
        blobs_ = "image";
        arguments.insert(arguments.end(), {pinned_, "dir:image"});
    } else {
        // skopeo leaves out the blobs that an OCI layout has a file for, so an empty one stands in for each.
        blobs_ = "image/blobs/sha256";
        std::vector<std::string> stand_ins{"sh", "-c", R"(mkdir -p "$0" && cd "$0" && for name; do : >"$name"; done)",
                                           blobs_};
        const std::span<const std::string> all = image.layers;
        std::ranges::copy_if(all.first(first), std::back_inserter(stand_ins), [&](const std::string& name) {
            return std::ranges::count(all.subspan(first), name) == 0;
        });
        co_await run_confined(std::move(stand_ins));
        arguments.insert(arguments.end(),
                         {"--remove-signatures", "--dest-oci-accept-uncompressed-layers", pinned_, "oci:image"});
    }
    co_await skopeo(std::move(arguments));
}

Task<Fd> ImageSource::open_layer(const Image& image, std::size_t index) {
    if (blobs_.empty()) co_await download(image, index);
    co_return open_fetched(image.layers.at(index));
}

}  // namespace berth::control
