#include "vmm/common.hpp"

#include <csignal>

#include "base/owned_process.hpp"
#include "base/socket.hpp"

namespace berth::vmm {

Subprocess spawn_vmm(SpawnOptions options, const Context& context, const VmSpec& spec, const Fd& cell) {
    options.detached = !spec.bare;
    options.confined = static_cast<bool>(cell);
    options.group = context.group;
    options.network_namespace = spec.network_namespace;
    options.mount_namespace = cell.get();
    options.cgroup = &spec.cgroup;
    options.largest_file = std::max(spec.shape.disk_mib, spec.shape.memory_mib) * mib;
    Subprocess process = Subprocess::spawn(options);
    record_process(spec.directory / process_record, process);
    return process;
}

Task<> kill_vmm(const Context& context, const Subprocess& process) {
    process.signal(SIGKILL);
    AsyncFd ended(context.executor, process.end_notifier());
    if (!co_await ended.wait_readable(after(120s))) throw Error(Code::internal, "the VMM did not end when killed");
    process.reap();
}

std::optional<std::string> fatal_line(std::string_view console) {
    for (const std::string_view mark : {"berth-guest: ", "Kernel panic"}) {
        const std::size_t start = console.find(mark);
        if (start != std::string_view::npos)
            return std::string(trim(console.substr(start, console.find('\n', start) - start)));
    }
    return std::nullopt;
}

std::string last_line(std::string_view text) { return std::string(trim(split(trim(text), '\n').back())); }

}  // namespace berth::vmm
