#include "vmm/runtime.hpp"

#include "storage/drives.hpp"
#include "vmm/firecracker.hpp"
#include "vmm/firecracker_vm.hpp"
#include "vmm/qemu.hpp"
#include "vmm/qemu_vm.hpp"

namespace berth::vmm {

std::vector<Drive> other_drives(const Path& directory) {
    std::vector<Drive> drives;
    if (std::filesystem::exists(storage::modules_in(directory)))
        drives.push_back({storage::modules_in(directory), false});
    for (Path& volume : storage::volumes_in(directory)) drives.push_back({std::move(volume), true});
    return drives;
}

Task<std::unique_ptr<Standby>> Runtime::start_ahead(VmSpec /*spec*/) {
    throw Error(Code::internal, info().name + " cannot be started ahead");
}

std::unique_ptr<Runtime> make_runtime(const Context& context, const Program& program) {
    return program.name == "qemu" ? make_qemu_runtime(context, program) : make_firecracker_runtime(context, program);
}

std::unique_ptr<Vm> adopt(const Context& context, Subprocess process, const Path& directory) {
    if (std::filesystem::exists(FirecrackerFiles{directory}.console()))
        return std::make_unique<FirecrackerVm>(context, std::move(process), directory);
    return std::make_unique<QemuVm>(context, QemuProcess{std::move(process), {}, {}}, directory);
}

}  // namespace berth::vmm
