#include "vmm/firecracker/firecracker_versions.hpp"

#include "base/environment.hpp"
#include "base/log.hpp"
#include "storage/reflink.hpp"

namespace berth::vmm {
namespace {

namespace fs = std::filesystem;

using Version = std::array<std::int64_t, 3>;

constexpr Version oldest_version{1, 16, 0};
constexpr Version oldest_with_balloon{1, 16, 2};

Version numbers_of(const std::string& version) {
    const std::vector<std::string> parts = split(version, '.');
    Version numbers{};
    for (std::size_t i = 0; i < std::min(parts.size(), numbers.size()); ++i)
        numbers.at(i) = number_after(parts[i], "").value_or(0);
    return numbers;
}

/// Both programs print `NAME vVERSION`.
std::string version_of(const Path& program) {
    if (::access(program.c_str(), X_OK) != 0)
        throw Error(Code::failed_precondition,
                    "there is no program " + program.string() + "; see `berth runtime install firecracker`");
    const std::string banner = split(run_program({program, "--version"}, after(30s)), '\n')[0];
    const std::size_t mark = banner.find(" v");
    return mark == std::string::npos ? "" : printable(banner.substr(mark + 2), 40);
}

}  // namespace

Path jailer_beside(const Path& firecracker) {
    constexpr std::string_view stem = "firecracker";
    const std::string name = firecracker.filename();
    return firecracker.parent_path() / ("jailer" + (name.starts_with(stem) ? name.substr(stem.size()) : ""));
}

Program inspect_firecracker(const Path& path) {
    const Path program = std::filesystem::is_directory(path) ? path / "firecracker" : path;
    const std::string version = version_of(program);
    if (numbers_of(version) < oldest_version) {
        throw Error(Code::failed_precondition, "Firecracker 1.16 or later is needed, and " + program.string() +
                                                   " is version " + quote(version) +
                                                   "; see `berth runtime install firecracker`");
    }
    if (const std::string other = version_of(jailer_beside(program)); other != version)
        throw Error(Code::failed_precondition, "Firecracker " + version + " needs the same jailer, and " +
                                                   jailer_beside(program).string() + " is version " + quote(other));
    return {"firecracker", version, program, true};
}

Program find_firecracker(const Path& chosen, const Path& cache_dir) {
    if (!chosen.empty()) return inspect_firecracker(chosen);
    const Path installed = installed_firecracker(cache_dir);
    const std::optional<Path> found = std::filesystem::exists(installed) ? installed : find_program("firecracker");
    if (!found)
        throw Error(Code::failed_precondition, "Firecracker is not installed; see `berth runtime install firecracker`");
    return inspect_firecracker(*found);
}

void keep_firecracker(const Program& program, const Path& directory) {
    const Path target = kept_firecracker(directory, Path(program.version).filename());
    if (fs::exists(target)) return;
    const Path partial = directory / "partial-firecracker";
    fs::remove_all(partial);
    fs::create_directories(partial);
    storage::copy_sparse(program.path, partial / "firecracker", 0755);
    storage::copy_sparse(jailer_beside(program.path), partial / "jailer", 0755);
    sync_path(partial);
    fs::rename(partial, target);
    for (const Path& parent : {directory, directory.parent_path()}) sync_path(parent);
}

std::vector<Program> keep_firecracker_versions(const Program& current, const Path& cache_dir, const Path& data_dir) {
    if (!is_safe_with_balloon(current.version))
        log::warn("guests cannot give memory back safely on Firecracker " + current.version +
                  ", so they keep it; see `berth runtime install firecracker`");
    const Path own = data_dir / "runtimes";
    std::vector<Path> places{installed_firecracker(cache_dir), find_program("firecracker").value_or("")};
    for (const Path& directory : {own, cache_dir}) {
        for (const std::string& name : list_directory(directory)) {
            if (name.starts_with("firecracker-")) places.push_back(directory / name);
        }
    }
    std::vector<Program> found{current};
    for (const Path& place : places) {
        try {
            if (!fs::exists(place)) continue;
            Program other = inspect_firecracker(place);
            if (std::ranges::count(found, other.version, &Program::version) == 0) found.push_back(std::move(other));
        } catch (const Error& error) {
            log::warn("passing over " + place.string() + ": " + error.what());
        }
    }
    try {
        keep_firecracker(current, own);
    } catch (const std::exception& error) {
        // A full disk must not keep the server from starting.
        log::warn("cannot keep a copy of Firecracker " + current.version + " for its snapshots: " + error.what());
    }
    found.erase(found.begin());
    return found;
}

bool is_safe_with_balloon(const std::string& version) {
    // A build between two releases has the next one's number, and may lack its fixes.
    const bool is_release = !version.contains('-') || environment_variable("TEST_TRUSTS_DEV_BUILDS") == "1";
    return is_release && numbers_of(version) >= oldest_with_balloon;
}

}  // namespace berth::vmm
