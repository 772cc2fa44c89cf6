#include "worker/templates/base_template.hpp"

#include <thread>

#include "base/crypto/crypto.hpp"
#include "base/log.hpp"
#include "base/process/subprocess.hpp"
#include "storage/reflink.hpp"

namespace berth::worker {
namespace {

namespace fs = std::filesystem;

constexpr auto build_time = 60min;
constexpr int template_format = 1;

struct Digests {
    int format = 0;
    std::string disk;
    std::string kernel;
};
BERTH_RECORD(Digests, format, disk, kernel)

Fd wait_for_lock(const Path& path, const std::function<void(std::string)>& progress) {
    Fd lock = try_lock_file(path);
    if (!lock) progress("waiting for another server to build the template");
    for (const Deadline deadline = after(build_time); !lock; lock = try_lock_file(path)) {
        if (Clock::now() > deadline)
            throw Error(Code::service_unavailable, "another process keeps " + path.string() + " locked");
        std::this_thread::sleep_for(100ms);
    }
    return lock;
}

/// `fill` writes into a new directory, which gets its name only when it is complete.
void make_whole(const Path& directory, const std::function<void(const Path&)>& fill) {
    const Path partial = directory.parent_path() / "partial";
    fs::remove_all(partial);
    fs::create_directory(partial);
    fs::permissions(partial, fs::perms::owner_all);
    fill(partial);
    sync_path(partial);
    fs::rename(partial, directory);
    sync_path(directory.parent_path());
}

/// The lock is for all builds in that folder, so a finished one is used without it.
void make_once(const Path& directory, const std::function<void(std::string)>& progress,
               const std::function<void(const Path&)>& fill) {
    if (fs::exists(directory)) return;
    fs::create_directories(directory.parent_path());
    const Fd lock = wait_for_lock(directory.parent_path() / "lock", progress);
    if (!fs::exists(directory)) make_whole(directory, fill);
}

Path build_script() { return program_directory() / "berth-build-base"; }

void run_script(const std::vector<std::string>& arguments, const std::function<void(std::string)>& progress) {
    std::vector<std::string> argv{"unshare",      "--mount",      "--pid",       "--fork",
                                  "--kill-child", "--mount-proc", build_script()};
    argv.insert(argv.end(), arguments.begin(), arguments.end());
    run_program(argv, after(build_time), [&](std::string_view line) {
        if (line.starts_with("I: ") && !line.contains("hook")) progress(printable(line.substr(3)));
    });
}

void build_into(const Path& into, const std::function<void(std::string)>& progress) {
    progress("building the base template, once for this host");
    run_script({into}, [&](const std::string& step) { progress("base template: " + step); });
    replace_file(into / "digests.json", encode(Digests{template_format, sha256_file_hex(into / "root.ext4"),
                                                       sha256_file_hex(into / "vmlinux")}));
}

/// Empty if there is no such build.
std::string digest_in(const Path& directory) {
    const std::optional<std::string> text = read_file_if_present(directory / "digests.json");
    return text ? "sha256:" + decode<Digests>(*text).disk : "";
}

}  // namespace

Path cached_base_template(const Path& cache_dir, const std::string& revision) {
    return cache_dir / "templates" / ("base-" + sha256_hex(read_file(build_script()) + revision).substr(0, 16));
}

Path cached_built_in_disk(const Path& cache_dir, const std::string& name) {
    // In a directory of its own, so that its lock keeps no server from starting.
    const Path cached = cache_dir / name / cached_base_template(cache_dir).filename();
    const auto progress = [&](const std::string& step) { log::info(name + " template: " + step); };
    make_once(cached, progress, [&](const Path& into) { run_script({into, name}, progress); });
    return cached / "root.ext4";
}

BaseInstaller::Built BaseInstaller::build() const {
    fs::create_directory(installed_.parent_path());
    if (!fs::exists(installed_)) {
        make_once(cached_, progress, [&](const Path& into) { build_into(into, progress); });
        progress("copying the base template into the storage pool");
        make_whole(installed_, [&](const Path& into) {
            for (const std::string& file : list_directory(cached_))
                storage::copy_sparse(cached_ / file, into / file, 0400);
        });
    }
    const auto written = std::chrono::file_clock::to_sys(fs::last_write_time(installed_ / "digests.json"));
    return {installed_, digest_in(installed_),
            std::chrono::duration_cast<std::chrono::microseconds>(written.time_since_epoch()).count()};
}

bool BaseInstaller::use_if_at_hand(const std::string& digest) const {
    if (digest_in(installed_) == digest) return true;
    // In one step, so that no crash leaves a part of it. `install` removes it.
    if (fs::exists(installed_)) fs::rename(installed_, installed_.string() + "-" + random_hex(8));
    return digest_in(cached_) == digest && build().digest == digest;
}

void BaseInstaller::take(const Path& directory, Timestamp built_at) const {
    const std::chrono::sys_time<std::chrono::microseconds> time{std::chrono::microseconds(built_at)};
    fs::last_write_time(directory / "digests.json", std::chrono::file_clock::from_sys(time));
    fs::create_directory(installed_.parent_path());
    fs::remove_all(installed_);
    fs::rename(directory, installed_);
    sync_path(installed_.parent_path());
}

BaseTemplate BaseInstaller::install(const std::string& trust) const {
    const auto [installed, digest, built_at] = build();
    // Sandboxes and snapshots have disks of their own, so an older release is of use to nothing.
    for (const std::string& other : list_directory(installed.parent_path())) {
        if (other != recipe()) fs::remove_all(installed.parent_path() / other);
    }

    // The kernel unpacks one archive after another.
    std::string initrd =
        read_file(installed / "modules.cpio") + read_file(program_directory() / "berth-guest.cpio") + trust;
    // QEMU 10 loads it right up to the last page of memory, where the ACPI tables are, unless it fills whole pages.
    // The tables of up to 48 vCPUs fit in that page.
    initrd.resize((initrd.size() + 4095) / 4096 * 4096);
    if (read_file_if_present(installed / "initrd") != initrd) replace_file(installed / "initrd", initrd);
    // A VMM opens these under a uid of its own.
    for (const char* file : {"initrd", "vmlinux"}) fs::permissions(installed / file, fs::perms(0444));
    const auto digests = decode<Digests>(read_file(installed / "digests.json"));
    return {digest,
            installed / "root.ext4",
            {installed / "vmlinux", installed / "initrd", installed / "modules.ext4"},
            sha256_hex(digests.kernel + initrd),
            built_at};
}

}  // namespace berth::worker
