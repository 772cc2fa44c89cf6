#include "worker/local/host.hpp"

#include <algorithm>

namespace berth::worker {
namespace {

std::int64_t meminfo_mib(std::string_view key) {
    return number_after(read_file("/proc/meminfo"), key).value_or(0) / kib;
}

struct LimitedCgroup {
    Path directory;
    bool unified = false;
    std::int64_t limit_mib = 0;
};

/// Those that this process is in, and that allow less than the host has.
std::vector<LimitedCgroup> limited_cgroups() {
    const std::int64_t total = meminfo_mib("MemTotal:");
    std::vector<LimitedCgroup> found;
    for (const std::string& line : split(read_file_if_present("/proc/self/cgroup").value_or(""), '\n')) {
        const std::vector<std::string> fields = split(line, ':');
        if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
        const Path root = Path("/sys/fs/cgroup") / fields[1];
        const char* limit = fields[1].empty() ? "memory.max" : "memory.limit_in_bytes";
        for (Path group = Path(fields[2]).relative_path();; group = group.parent_path()) {
            const auto bytes = number_after(read_file_if_present(root / group / limit).value_or(""), "");
            if (bytes && *bytes / mib < total) found.push_back({root / group, fields[1].empty(), *bytes / mib});
            if (group.empty()) break;
        }
    }
    return found;
}

/// The kernel can drop what is cached of files.
std::int64_t available_in(const LimitedCgroup& group) {
    const auto text_of = [&](const char* name) { return read_file_if_present(group.directory / name).value_or(""); };
    std::int64_t used =
        number_after(text_of(group.unified ? "memory.current" : "memory.usage_in_bytes"), "").value_or(0);
    const std::string statistics = text_of("memory.stat");
    for (const char* list : {"active_file ", "inactive_file "})
        used -= number_after(statistics, std::string(group.unified ? "\n" : "\ntotal_") + list).value_or(0);
    return group.limit_mib - (used / mib);
}

}  // namespace

std::int64_t host_memory_mib() {
    std::int64_t least = meminfo_mib("MemTotal:");
    for (const LimitedCgroup& group : limited_cgroups()) least = std::min(least, group.limit_mib);
    return least;
}

std::int64_t available_memory_mib() {
    std::int64_t least = meminfo_mib("MemAvailable:");
    for (const LimitedCgroup& group : limited_cgroups()) least = std::min(least, available_in(group));
    return least;
}

}  // namespace berth::worker
