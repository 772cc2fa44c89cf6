#include "worker/local/host.hpp"

#include <algorithm>

namespace berth::worker {
namespace {

std::int64_t meminfo_mib(std::string_view key) {
    return number_after(read_file("/proc/meminfo"), key).value_or(0) / kib;
}

}  // namespace

std::int64_t host_memory_mib() {
    std::int64_t least = meminfo_mib("MemTotal:");
    for (const std::string& line : split(read_file_if_present("/proc/self/cgroup").value_or(""), '\n')) {
        const std::vector<std::string> fields = split(line, ':');
        if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
        const Path root = Path("/sys/fs/cgroup") / fields[1];
        const char* limit = fields[1].empty() ? "memory.max" : "memory.limit_in_bytes";
        for (Path group = Path(fields[2]).relative_path();; group = group.parent_path()) {
            if (const auto bytes = number_after(read_file_if_present(root / group / limit).value_or(""), "")) {
                least = std::min(least, *bytes / mib);
            }
            if (group.empty()) break;
        }
    }
    return least;
}

std::int64_t available_memory_mib() { return meminfo_mib("MemAvailable:"); }

}  // namespace berth::worker
