#include "vmm/firecracker/firecracker.hpp"

#include <linux/if_tun.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/process/owned_process.hpp"
#include "channel/frame.hpp"
#include "model/network/guest_network.hpp"
#include "vmm/common.hpp"
#include "vmm/firecracker/firecracker_vm.hpp"
#include "vmm/host_cpu.hpp"
#include "vmm/jail.hpp"

namespace berth::vmm {
namespace {

/// Raise it with any change to `boot` that a saved state would notice. No balloon and no virtio-mem may be added before
/// 1.16.2 is the oldest version: through them, a guest could reach the memory of an older VMM.
constexpr int device_set = 1;
constexpr std::pair<std::int64_t, std::int64_t> oldest_version{1, 16};

Path jailer_beside(const Path& firecracker) {
    constexpr std::string_view stem = "firecracker";
    const std::string name = firecracker.filename();
    return firecracker.parent_path() / ("jailer" + (name.starts_with(stem) ? name.substr(stem.size()) : ""));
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

/// A CPUID leaf with one bit of ECX cleared.
json::object without_feature(const char* leaf, std::size_t bit) {
    std::string bitmap(32, 'x');
    bitmap[31 - bit] = '0';
    const json::object modifier{{"register", "ecx"}, {"bitmap", "0b" + bitmap}};
    return {{"leaf", leaf}, {"subleaf", "0x0"}, {"flags", 0}, {"modifiers", json::array{json::value(modifier)}}};
}

Task<> add_drive(FirecrackerApi& api, std::string id, Drive drive) {
    co_await api.call("PUT", "/drives/" + id,
                      {{"drive_id", id},
                       {"path_on_host", drive.file.filename().string()},
                       {"is_root_device", false},
                       {"is_read_only", !drive.writable},
                       {"cache_type", "Writeback"}});
}

Task<> boot(FirecrackerApi& api, Shape shape, Path directory) {
    const std::string arguments = std::string(common_kernel_arguments) +
                                  " reboot=k pci=off i8042.noaux i8042.nomux i8042.dumbkbd " + channel::vsock_variable +
                                  "=1";
    co_await api.call("PUT", "/machine-config",
                      {{"vcpu_count", shape.vcpu}, {"mem_size_mib", shape.memory_mib}, {"track_dirty_pages", true}});
    // A guest gets no nested virtualization, which is the largest part of KVM that it could attack.
    co_await api.call("PUT", "/cpu-config",
                      {{"cpuid_modifiers", json::array{without_feature("0x1", 5), without_feature("0x80000001", 2)}}});
    co_await api.call("PUT", "/boot-source",
                      {{"kernel_image_path", "kernel"}, {"initrd_path", "initrd"}, {"boot_args", arguments}});
    co_await add_drive(api, "root", {"disk", true});
    for (const Drive& drive : other_drives(directory)) co_await add_drive(api, drive_id(drive), drive);
    co_await api.call(
        "PUT", "/network-interfaces/eth0",
        {{"iface_id", "eth0"}, {"host_dev_name", guest_network::tap_name}, {"guest_mac", guest_network::guest_mac}});
    co_await api.call("PUT", "/vsock", {{"guest_cid", 3}, {"uds_path", vsock_socket}});
    co_await api.call("PUT", "/actions", {{"action_type", "InstanceStart"}});
}

Task<> configure(FirecrackerVm& vm, const VmSpec& spec) {
    co_await vm.api().wait_until_listening(after(60s));
    if (spec.state) {
        const json::object memory{{"backend_type", "File"}, {"backend_path", "memory"}};
        co_await vm.api().call(
            "PUT", "/snapshot/load",
            {{"snapshot_path", "state"}, {"mem_backend", memory}, {"track_dirty_pages", true}, {"resume_vm", true}});
    } else {
        co_await boot(vm.api(), spec.shape, spec.directory);
    }
    co_await vm.note_started();
}

class FirecrackerRuntime final : public Runtime {
public:
    FirecrackerRuntime(Context context, Program program)
        : context_(std::move(context)),
          program_(std::move(program)),
          program_size_(static_cast<std::int64_t>(std::filesystem::file_size(program_.path))),
          cpu_features_(cpu_features()),
          jail_({}, {{program_.path, "/firecracker"}, {jailer_beside(program_.path), "/jailer"}}) {}

    RuntimeInfo info() const override { return {program_.name, program_.version, "kvm", device_set, cpu_features_}; }

    Task<std::unique_ptr<Vm>> launch(VmSpec spec) override {
        Subprocess process = co_await context_.threads.run([&] { return spawn(spec); });
        auto vm = std::make_unique<FirecrackerVm>(context_, std::move(process), spec.directory);
        co_await start_or_kill(*vm, configure(*vm, spec));
        co_return vm;
    }

private:
    Subprocess spawn(VmSpec& spec) const {
        const FirecrackerFiles files{spec.directory};
        check(::mkfifo(files.console().c_str(), 0600), "make a console");
        const Fd console = open_file(files.console(), O_RDWR | O_NONBLOCK);
        for (const Path& file : {files.changes(), files.state()}) write_file(file, "");

        const std::string id = spec.id.str().substr(spec.id.str().find('_') + 1);
        const Path root = Path("/vm/firecracker") / id / "root";
        std::vector<JailFile> shown{{spec.disk, root / "disk", true},
                                    {files.changes(), root / files.changes().filename(), true},
                                    {files.state(), root / files.state().filename(), true}};
        for (const Drive& drive : other_drives(spec.directory))
            shown.push_back({drive.file, root / drive.file.filename(), drive.writable});
        if (spec.state) {
            shown.insert(shown.end(), {{*spec.state, root / "state"}, {spec.memory, root / "memory"}});
        } else {
            shown.insert(shown.end(), {{spec.boot.kernel, root / "kernel"}, {spec.boot.initrd, root / "initrd"}});
        }
        // The pool's own mode is what keeps others out.
        for (const JailFile& file : shown) {
            if (!file.writable) check(::chmod(file.source.c_str(), 0444), "chmod");
        }

        // The jailer becomes Firecracker. Its namespaces and its cgroup are made here, as they are for QEMU.
        Subprocess process =
            spawn_vmm({.argv = {"/jailer", "--id", id, "--exec-file", "/firecracker", "--chroot-base-dir", "/vm",
                                "--uid", std::string(uid_placeholder), "--gid", std::to_string(context_.group), "--",
                                "--api-sock", api_socket, "--level", "Warning"},
                       .environment = std::vector<std::string>(),
                       .descriptors = {-1, console.get(), console.get()}},
                      context_, spec, jail_.make_cell(shown, program_size_ + (64 * kib)));
        ScopeExit undo([&] { end_process(process); });
        const uid_t user = confined_uid(process.pid());
        for (const JailFile& file : shown) {
            if (file.writable) check(::chown(file.source.c_str(), user, 0), "chown");
        }
        // Firecracker opens the tap by its name, which it cannot while anyone else has it.
        check(::ioctl(spec.tap.get(), TUNSETOWNER, user), "hand over the tap");
        spec.tap.reset();
        undo.dismiss();
        return process;
    }

    Context context_;
    Program program_;
    std::int64_t program_size_;
    std::vector<std::string> cpu_features_;
    Jail jail_;
};

Program find_firecracker(const Path& chosen, const Path& cache_dir) {
    if (!chosen.empty()) return inspect_firecracker(chosen);
    const Path installed = installed_firecracker(cache_dir);
    const std::optional<Path> found = std::filesystem::exists(installed) ? installed : find_program("firecracker");
    if (!found)
        throw Error(Code::failed_precondition, "Firecracker is not installed; see `berth runtime install firecracker`");
    return inspect_firecracker(*found);
}

std::unique_ptr<Runtime> make_firecracker_runtime(const Context& context, const Program& program) {
    return std::make_unique<FirecrackerRuntime>(context, program);
}

bool is_firecrackers(const Path& directory) { return std::filesystem::exists(FirecrackerFiles{directory}.console()); }

std::unique_ptr<Vm> adopt_firecracker(const Context& context, Subprocess process, const Path& directory) {
    return std::make_unique<FirecrackerVm>(context, std::move(process), directory);
}

}  // namespace

Program inspect_firecracker(const Path& path) {
    const Path program = std::filesystem::is_directory(path) ? path / "firecracker" : path;
    const std::string version = version_of(program);
    if (std::pair(number_after(version, "").value_or(0), number_after(version, ".").value_or(0)) < oldest_version) {
        throw Error(Code::failed_precondition, "Firecracker 1.16 or later is needed, and " + program.string() +
                                                   " is version " + quote(version) +
                                                   "; see `berth runtime install firecracker`");
    }
    if (const std::string other = version_of(jailer_beside(program)); other != version)
        throw Error(Code::failed_precondition, "Firecracker " + version + " needs the same jailer, and " +
                                                   jailer_beside(program).string() + " is version " + quote(other));
    return {"firecracker", version, program, true};
}

const Driver& firecracker_driver() {
    static const Driver driver{.name = "firecracker",
                               .short_name = "fc",
                               .find = find_firecracker,
                               .make_runtime = make_firecracker_runtime,
                               .owns = is_firecrackers,
                               .adopt = adopt_firecracker};
    return driver;
}

}  // namespace berth::vmm
