#include "vmm/qemu.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include "base/owned_process.hpp"
#include "model/guest_network.hpp"
#include "vmm/host_cpu.hpp"
#include "vmm/qemu_descriptors.hpp"
#include "vmm/qemu_vm.hpp"

namespace berth::vmm {
namespace {

/// Raise it with any change to `machine_arguments` that a saved device state would notice.
constexpr int device_set = 2;

std::string inherited(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

std::vector<std::string> machine_arguments(const Shape& shape, bool kvm) {
    return split(
        fmt::format("-nodefaults -no-user-config -no-reboot -no-shutdown -display none "
                    "-M microvm,rtc=on,memory-backend=ram,suppress-vmdesc=on,mem-merge=off,dump-guest-core=off "
                    "-accel {accelerator} -cpu {cpu} -smp {vcpu} -m {memory}M "
                    "-object memory-backend-file,id=ram,size={memory}M,mem-path={memory_path},share=off "
                    "-global migration.send-configuration=off -global virtio-mmio.force-legacy=false "
                    "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny "
                    "-chardev socket,id=monitor,fd={monitor},server=on,wait=off -mon monitor,mode=control "
                    "-chardev ringbuf,id=console,size=16K -serial chardev:console "
                    // The host has connected already. Waiting for that spares the guest a hang-up and a reconnection.
                    "-chardev socket,id=channel,fd={channel},server=on,wait=on "
                    "-device virtio-serial-device,max_ports=2 -device virtserialport,chardev=channel,name=berth "
                    "-add-fd fd={disk},set=1 -add-fd fd={disk_read_only},set=1 "
                    "-drive if=none,id=root,format=raw,file=/dev/fdset/1,file.locking=off,discard=unmap,werror=enospc "
                    "-device virtio-blk-device,drive=root "
                    "-netdev tap,id=net,fd={tap} -device virtio-net-device,netdev=net,mac={mac},guest_announce=off",
                    fmt::arg("tap", qemu_fd::tap), fmt::arg("mac", guest_network::guest_mac),
                    fmt::arg("accelerator", kvm ? "kvm" : "tcg,tb-size=128"),
                    fmt::arg("cpu", kvm ? "host,-vmx,-svm" : "max"), fmt::arg("vcpu", shape.vcpu),
                    fmt::arg("memory", shape.memory_mib), fmt::arg("memory_path", qemu_fd::memory_path),
                    fmt::arg("monitor", qemu_fd::monitor), fmt::arg("channel", qemu_fd::channel),
                    fmt::arg("disk", qemu_fd::disk), fmt::arg("disk_read_only", qemu_fd::disk_read_only)),
        ' ');
}

std::string kernel_arguments(bool kvm) {
    // Huge pages would dirty 2 MiB at a touch. The stall detectors would mistake a pause for a hang.
    std::string arguments =
        "console=ttyS0 quiet panic=-1 reboot=t cryptomgr.notests transparent_hugepage=madvise nowatchdog "
        "rcupdate.rcu_cpu_stall_suppress=1";
    // An emulated guest cannot calibrate its clock, and does not speculate.
    if (!kvm)
        arguments += fmt::format(" tsc_early_khz={} tsc=reliable no_timer_check mitigations=off", measure_tsc_khz());
    return arguments;
}

class QemuRuntime final : public Runtime {
public:
    QemuRuntime(QemuContext context, QemuOptions options)
        : context_(std::move(context)),
          options_(std::move(options)),
          cpu_features_(options_.kvm ? cpu_features() : std::vector<std::string>()),
          shim_(memory_file("qemu-shim", read_file(program_directory() / "berth-qemu-shim.so"))) {
        // Every VMM loads this one file, so none may be able to reopen it for writing.
        check(::fchmod(shim_.get(), 0555), "chmod");
        shim_ = open_file(inherited(shim_.get()), O_RDONLY);
    }

    RuntimeInfo info() const override {
        return {"qemu", options_.version, options_.kvm ? "kvm" : "emulated", device_set, cpu_features_};
    }

    Task<std::unique_ptr<Vm>> launch(VmSpec spec) override {
        QemuProcess started = co_await context_.threads.run([&] { return spawn(spec); });
        auto vm = std::make_unique<QemuVm>(context_, std::move(started), spec.directory);
        if (spec.bare && spec.state) co_await vm->restore_through_monitor(*spec.state);
        co_return vm;
    }

    std::unique_ptr<Vm> adopt(Subprocess process, const Path& directory) override {
        return std::make_unique<QemuVm>(context_, QemuProcess{std::move(process), {}, {}}, directory);
    }

private:
    std::string name_prefix() const { return "berth-" + options_.installation + "-"; }

    QemuProcess spawn(const VmSpec& spec) const {
        std::array<Fd, qemu_fd::count> files;
        files[qemu_fd::monitor] = listen_unix(spec.directory / monitor_socket);
        files[qemu_fd::channel] = listen_unix(spec.directory / channel_socket);
        files[qemu_fd::memory] = open_file(spec.memory, O_RDONLY);
        files[qemu_fd::disk] = open_file(spec.disk, O_RDWR);
        files[qemu_fd::disk_read_only] = open_file(spec.disk, O_RDONLY);
        files[qemu_fd::state_or_kernel] = open_file(spec.state.value_or(spec.boot.kernel), O_RDONLY);
        if (!spec.state) files[qemu_fd::initrd] = open_file(spec.boot.initrd, O_RDONLY);
        if (options_.kvm) files[qemu_fd::kvm] = open_file("/dev/kvm", O_RDWR);
        Fd channel = connect_unix(spec.directory / channel_socket);

        // A pipe that nobody empties bounds what QEMU can log. It never blocks on it.
        Pipe errors = make_pipe();
        set_nonblocking(errors.read);
        set_nonblocking(errors.write);
        files[STDERR_FILENO] = std::move(errors.write);

        SpawnOptions options{.argv = {qemu_program, "-name", name_prefix() + spec.id.str()},
                             .environment = {{"LD_PRELOAD=" + inherited(qemu_fd::shim)}},
                             .descriptors = {},
                             .detached = !spec.bare,
                             .group = spec.bare ? 0 : group_of(options_.installation),
                             .confined = !spec.bare,
                             .network_namespace = spec.network_namespace};
        for (const Fd& file : files) options.descriptors.push_back(file.get());
        options.descriptors[qemu_fd::shim] = shim_.get();
        options.descriptors[qemu_fd::tap] = spec.tap;
        std::ranges::move(machine_arguments(spec.shape, options_.kvm), std::back_inserter(options.argv));
        if (spec.state) {
            options.argv.insert(options.argv.end(),
                                {"-incoming", spec.bare ? "defer" : fmt::format("fd:{}", qemu_fd::state_or_kernel)});
        } else {
            options.argv.insert(options.argv.end(),
                                {"-kernel", inherited(qemu_fd::state_or_kernel), "-initrd", inherited(qemu_fd::initrd),
                                 "-append", kernel_arguments(options_.kvm)});
        }
        Subprocess process = Subprocess::spawn(options);
        record_process(spec.directory / process_record, process);
        return {std::move(process), std::move(channel), std::move(errors.read)};
    }

    QemuContext context_;
    QemuOptions options_;
    std::vector<std::string> cpu_features_;
    Fd shim_;
};

}  // namespace

std::string qemu_version() {
    const std::string banner = run_program({qemu_program, "--version"}, after(30s));
    const std::vector<std::string> words = split(split(banner, '\n')[0], ' ');
    std::string version = words.size() > 3 ? words[3] : "";
    if (number_after(version, "").value_or(0) < 7) {
        throw Error(Code::failed_precondition,
                    "QEMU 7 or later is needed, and this is " + quote(split(banner, '\n')[0]));
    }
    return version;
}

std::unique_ptr<Runtime> make_qemu_runtime(const Executor& executor, TaskGroup& tasks, Threads& threads,
                                           QemuOptions options) {
    return std::make_unique<QemuRuntime>(QemuContext{executor, tasks, threads}, std::move(options));
}

}  // namespace berth::vmm
