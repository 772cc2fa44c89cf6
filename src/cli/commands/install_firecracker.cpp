// `berth runtime install firecracker`: an official release, which counts only if it has the checksum written here.
#include "base/crypto/crypto.hpp"
#include "cli/commands/commands.hpp"
#include "cli/terminal/output.hpp"
#include "http/client.hpp"
#include "vmm/firecracker/firecracker_versions.hpp"
#include "vmm/registry/runtime_choice.hpp"

namespace berth::cli {
namespace {

namespace fs = std::filesystem;

struct KnownRelease {
    std::string_view version;
    std::string_view sha256;
};

/// The first is the pinned one.
constexpr auto known_releases = std::to_array<KnownRelease>({
    {"1.18.0", "1ac8eec866dd5eea14efecf6323e22b23eea24054545338a5b34bc5bca6623cd"},
    {"1.17.0", "06094a1108ae9e82aa4c23a775aa92758f53f1175d422270d9d6162cb9ade558"},
    {"1.16.1", "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6"},
});

constexpr const char* releases = "https://github.com/firecracker-microvm/firecracker/releases/download";
constexpr std::int64_t max_archive = 256 * mib;

void download(const std::string& url, const Path& file) {
    const Fd out = open_file(file, O_WRONLY | O_CREAT | O_EXCL);
    const auto save = [&](std::string_view bytes) {
        if (file_size(out) > max_archive) throw Error(Code::too_large, "it is too large to be the release");
        write_all(out, bytes);
    };
    try {
        const int status =
            http::Client()
                .send({.method = "GET", .url = url, .patience = 20s, .on_data = save, .follows_redirects = true})
                .status;
        if (status != 200) throw Error(Code::service_unavailable, "the server answered " + std::to_string(status));
    } catch (const Error& error) {
        throw Error(error.code(), "cannot download " + url + ": " + error.what());
    }
}

std::optional<vmm::Program> program_in(const Path& directory) {
    try {
        return vmm::inspect_firecracker(directory);
    } catch (const Error&) {
        return std::nullopt;
    }
}

std::string expected_sha256(const InstallOptions& options, const std::string& version) {
    if (options.sha256) return to_lower(*options.sha256);
    const auto* known = std::ranges::find(known_releases, version, &KnownRelease::version);
    if (known == known_releases.end())
        throw Error(Code::invalid_request,
                    "Berth knows no checksum of Firecracker " + version + ": give it with --sha256");
    return std::string(known->sha256);
}

void install(const InstallOptions& options, const std::string& version, const Path& target) {
    const std::string expected = expected_sha256(options, version);
    const Path partial = target.parent_path() / "firecracker.partial";
    fs::remove_all(partial);
    fs::create_directory(partial);
    const ScopeExit clean_up([&] {
        std::error_code ignored;
        fs::remove_all(partial, ignored);
    });
    const std::string tag = "v" + version;
    const std::string url = options.mirror.value_or(releases) + "/" + tag + "/firecracker-" + tag + "-x86_64.tgz";
    const Path archive = partial / "release.tgz";
    note("downloading " + url);
    download(url, archive);
    if (const std::string found = sha256_file_hex(archive); found != expected)
        throw Error(Code::failed_precondition,
                    "nothing was installed: the download has the SHA-256 " + found + ", not " + expected);

    const std::string suffix = "-" + tag + "-x86_64";
    for (const std::string program : {"firecracker", "jailer"}) {
        const std::string name = program + suffix;
        run_program({"tar", "-xzf", archive, "--no-same-owner", "--strip-components=1", "-C", partial,
                     Path("release" + suffix) / name},
                    after(120s));
        fs::rename(partial / name, partial / program);
        fs::permissions(partial / program, fs::perms(0755));
        sync_path(partial / program);
    }
    fs::remove(archive);
    vmm::inspect_firecracker(partial);
    sync_path(partial);
    // Its snapshots load in no other.
    if (const std::optional<vmm::Program> replaced = program_in(target))
        vmm::keep_firecracker(*replaced, target.parent_path());
    fs::remove_all(target);
    fs::rename(partial, target);
    sync_path(target.parent_path());
}

}  // namespace

int install_firecracker(const Invocation& call, const InstallOptions& options) {
    const Path& cache = call.config.cache_dir;
    const std::string version = options.release.value_or(std::string(known_releases[0].version));
    if (version.empty() || version.find_first_not_of("0123456789.") != std::string::npos)
        throw Error(Code::invalid_request, "--release takes a version such as 1.16.1, not " + quote(version));
    const bool is_pinned = version == known_releases[0].version;
    const Path target = is_pinned ? vmm::installed_firecracker(cache) : vmm::kept_firecracker(cache, version);
    fs::create_directories(cache);
    const Fd lock = try_lock_file(cache / "firecracker.lock");
    if (!lock) throw Error(Code::conflict, "another process is installing Firecracker");
    if (program_in(target).value_or(vmm::Program()).version != version) install(options, version, target);
    note("Firecracker " + version + " is in " + target.string() + "; a server takes it up at its next start" +
         (is_pinned ? "" : ", for the snapshots that this version has saved"));
    if (call.json)
        print_json(json::object{{"runtime", "firecracker"}, {"version", version}, {"path", target.string()}});
    return 0;
}

}  // namespace berth::cli
