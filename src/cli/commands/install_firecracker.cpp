// `berth runtime install firecracker`: one official release, which counts only if it has the checksum written here.
#include "base/crypto/crypto.hpp"
#include "cli/commands/commands.hpp"
#include "cli/terminal/output.hpp"
#include "http/client.hpp"
#include "vmm/firecracker/firecracker.hpp"
#include "vmm/registry/runtime_choice.hpp"

namespace berth::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view version = "1.16.1";
constexpr const char* pinned_sha256 = "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6";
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

bool has_this_version(const Path& directory) {
    try {
        return vmm::inspect_firecracker(directory).version == version;
    } catch (const Error&) {
        return false;
    }
}

void install(const InstallOptions& options, const Path& target) {
    const Path partial = target.string() + ".partial";
    fs::remove_all(partial);
    fs::create_directory(partial);
    const ScopeExit clean_up([&] {
        std::error_code ignored;
        fs::remove_all(partial, ignored);
    });
    const std::string tag = "v" + std::string(version);
    const std::string url = options.mirror.value_or(releases) + "/" + tag + "/firecracker-" + tag + "-x86_64.tgz";
    const Path archive = partial / "release.tgz";
    note("downloading " + url);
    download(url, archive);
    const std::string expected = to_lower(options.sha256.value_or(pinned_sha256));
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
    fs::remove_all(target);
    fs::rename(partial, target);
    sync_path(target.parent_path());
}

}  // namespace

int install_firecracker(const Invocation& call, const InstallOptions& options) {
    const Path target = vmm::installed_firecracker(call.config.cache_dir);
    fs::create_directories(target.parent_path());
    const Fd lock = try_lock_file(target.string() + ".lock");
    if (!lock) throw Error(Code::conflict, "another process is installing Firecracker");
    if (!has_this_version(target)) install(options, target);
    note("Firecracker " + std::string(version) + " is in " + target.string() +
         "; a server takes it up at its next start");
    if (call.json)
        print_json(json::object{{"runtime", "firecracker"}, {"version", version}, {"path", target.string()}});
    return 0;
}

}  // namespace berth::cli
