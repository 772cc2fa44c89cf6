#include "worker/vm/usage.hpp"

#include <sstream>

#include "model/network/guest_network.hpp"

namespace berth::worker {
namespace {

std::vector<std::int64_t> numbers_in(const std::string& text) {
    std::istringstream words(text);
    std::vector<std::int64_t> numbers;
    for (std::string word; words >> word;) numbers.push_back(parse_integer(word).value_or(0));
    return numbers;
}

CgroupUsage measure(const VmId& vm, pid_t vmm, const Path& proc) {
    if (read_file(proc / "cgroup").contains(vm.str())) return Cgroup::of(vmm).usage();
    const std::string stat = read_file(proc / "stat");
    const std::string status = read_file(proc / "status");
    const std::vector<std::int64_t> fields = numbers_in(stat.substr(stat.rfind(')')));
    return {.cpu_micros = (fields.at(12) + fields.at(13)) * 1'000'000 / ::sysconf(_SC_CLK_TCK),
            .memory = number_after(status, "\nVmRSS:").value_or(0) * kib,
            .tasks = number_after(status, "\nThreads:").value_or(0)};
}

}  // namespace

CgroupLimits limits_for(const Shape& shape) {
    // Beyond the guest's own: half a core for devices, and memory for page tables, translated code and the disk's
    // cache. QEMU may have 64 threads for the disk.
    return {(shape.vcpu * 100) + 50, (shape.memory_mib + (shape.memory_mib / 32) + 384) * mib, (2 * shape.vcpu) + 96};
}

std::int64_t bytes_written_by(pid_t vmm) {
    try {
        return number_after(read_file("/proc/" + std::to_string(vmm) + "/io"), "\nwrite_bytes:").value_or(0);
    } catch (const Error&) {
        return 0;
    }
}

std::int64_t private_memory_of(pid_t vmm) {
    try {
        return number_after(read_file("/proc/" + std::to_string(vmm) + "/status"), "\nRssAnon:").value_or(0) * kib;
    } catch (const Error&) {
        return 0;
    }
}

HostUsage usage_of(const VmId& vm, pid_t vmm) {
    const Path proc = "/proc/" + std::to_string(vmm);
    const CgroupUsage used = measure(vm, vmm, proc);
    const std::int64_t quota = used.limits.cpu_percent * cpu_period_micros / 100;
    const std::string devices = read_file(proc / "net/dev");
    const std::vector<std::int64_t> tap =
        numbers_in(devices.substr(devices.find(':', devices.find(guest_network::tap_name)) + 1));
    return {(quota == 0 ? "max" : std::to_string(quota)) + " " + std::to_string(cpu_period_micros), used.cpu_micros,
            used.limits.memory, used.memory, used.limits.tasks, used.tasks,
            // What the tap receives, the guest has sent.
            tap.at(0), tap.at(8), bytes_written_by(vmm)};
}

}  // namespace berth::worker
