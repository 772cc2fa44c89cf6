#include "vmm/common.hpp"

#include <csignal>

#include "base/async/socket.hpp"
#include "base/process/owned_process.hpp"
#include "vmm/host_cpu.hpp"

namespace berth::vmm {

RuntimeInfo describe(const Program& program, int device_set, const Tuning& tuning) {
    if (!program.kvm) return {program.name, program.version, "emulated", device_set};
    const HostCpu& cpu = HostCpu::read();
    return {program.name, program.version,    "kvm", device_set, cpu.features(tuning.cpu_baseline),
            cpu.vendor,   tuning.cpu_baseline};
}

Subprocess spawn_vmm(SpawnOptions options, const Context& context, const VmSpec& spec, const Fd& cell) {
    options.detached = !spec.bare;
    options.confined = static_cast<bool>(cell);
    options.group = context.group;
    options.network_namespace = spec.network_namespace;
    options.mount_namespace = cell.get();
    options.cgroup = &spec.cgroup;
    options.largest_file = std::max(spec.shape.disk_mib, spec.shape.memory_mib) * mib;
    for (const Drive& drive : other_drives(spec.directory))
        options.largest_file =
            std::max(options.largest_file, static_cast<std::int64_t>(std::filesystem::file_size(drive.file)));
    Subprocess process = Subprocess::spawn(options);
    record_process(spec.directory / process_record, process);
    return process;
}

Task<> start_or_kill(Vm& vm, Task<> start) {
    const std::optional<Error> error = co_await attempt(std::move(start));
    if (!error) co_return;
    const std::string words = co_await vm.last_words();
    co_await vm.kill();
    throw Error(error->code(),
                std::string("the VM did not start: ") + error->what() + " (" + printable(words, 300) + ")");
}

Error lost_memory(const std::function<void()>& on_halt) {
    if (on_halt) on_halt();
    return {Code::internal, "the VMM has no mapping of the guest's memory"};
}

Task<> kill_vmm(const Context& context, const Subprocess& process) {
    process.signal(SIGKILL);
    AsyncFd ended(context.executor, process.end_notifier());
    if (!co_await ended.wait_readable(after(120s))) throw Error(Code::internal, "the VMM did not end when killed");
    process.reap();
}

std::optional<std::string> fatal_line(std::string_view console) {
    const auto line_with = [&](std::string_view mark) {
        const std::string_view rest = console.substr(std::min(console.find(mark), console.size()));
        return std::string(trim(rest.substr(0, rest.find('\n'))));
    };
    if (std::string agent = line_with("berth-guest: "); !agent.empty()) return agent;
    std::vector<std::string> lines{line_with("Kernel panic"), line_with("Oops: ")};
    if (!lines[1].empty())
        lines.insert(lines.end(), {line_with("RIP: "), line_with("BUG: "), line_with("Workqueue: ")});
    std::erase(lines, "");
    return lines.empty() ? std::nullopt : std::optional(join(lines, "; "));
}

std::string last_line(std::string_view text) { return std::string(trim(split(trim(text), '\n').back())); }

}  // namespace berth::vmm
