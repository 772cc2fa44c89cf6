#include "vmm/qemu/qemu.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include "model/network/guest_network.hpp"
#include "vmm/common.hpp"
#include "vmm/host_cpu.hpp"
#include "vmm/jail.hpp"
#include "vmm/qemu/qemu_descriptors.hpp"
#include "vmm/qemu/qemu_standby.hpp"

namespace berth::vmm {
namespace {

/// Raise it with any change to `machine_arguments` that a saved device state would notice. Set 2 has no balloon.
constexpr int device_set = 3;

/// With these flags a guest copies and clears memory by REP MOVSB and STOSB, which QEMU emulates a byte at a time.
constexpr const char* emulated_cpu = "max,-erms,-fsrm";

constexpr const char* shim_in_jail = "/berth/shim.so";

Path shim() { return program_directory() / "berth-qemu-shim.so"; }

/// Its program, the modules and the firmware that this machine needs, and their libraries.
std::vector<JailFile> files_of(const Path& program) {
    std::vector<Path> programs{program};
    for (const char* folder : {"lib/x86_64-linux-gnu/qemu", "lib64/qemu", "lib/qemu"}) {
        const Path module = program.parent_path().parent_path() / folder / "accel-tcg-x86_64.so";
        if (std::filesystem::exists(module)) programs.push_back(module);
    }
    std::vector<JailFile> files = with_libraries(programs);
    run_program({program, "-L", "help"}, after(30s), [&](std::string_view folder) {
        for (const char* name : {"bios-microvm.bin", "qboot.rom", "pvh.bin", "linuxboot_dma.bin", "kvmvapic.bin"}) {
            const Path firmware = Path(folder) / name;
            const bool is_new = std::ranges::count(files, Path("/berth") / name, &JailFile::target) == 0;
            if (is_new && std::filesystem::exists(firmware)) files.push_back({firmware, Path("/berth") / name});
        }
    });
    return files;
}

std::int64_t major_of(const std::string& version) { return number_after(version, "").value_or(0); }

std::string accelerator_argument(const Program& program, const Shape& shape) {
    if (program.kvm) return "kvm";
    // With a thread for each CPU, one can keep a stale translation of code that another has patched, as Linux does at
    // each boot. The kernel then panics on a breakpoint. QEMU's fixes for that go on into version 9.
    const bool races = shape.vcpu > 1 && major_of(program.version) < 10;
    return races ? "tcg,tb-size=128,thread=single" : "tcg,tb-size=128";
}

std::string cpu_argument(const Program& program, const std::string& baseline) {
    if (!program.kvm) return emulated_cpu;
    std::string argument = "host,-vmx,-svm";
    for (const CpuFeature& feature : HostCpu::read().hidden_by(baseline))
        argument.append(",-").append(feature.qemu_name.empty() ? feature.name : feature.qemu_name);
    return argument;
}

std::vector<std::string> machine_arguments(const Shape& shape, const Program& program, const std::string& baseline,
                                           const DiskRates& rates) {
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
                    "-drive if=none,id=root,format=raw,file=/dev/fdset/1,file.locking=off,discard=unmap,werror=enospc,"
                    "throttling.bps-total={disk_bytes},throttling.iops-total={disk_operations},throttling.group=all "
                    "-device virtio-blk-device,drive=root "
                    "-netdev tap,id=net,fd={tap} -device virtio-net-device,netdev=net,mac={mac},guest_announce=off",
                    fmt::arg("disk_bytes", rates.bytes_per_second),
                    fmt::arg("disk_operations", rates.operations_per_second), fmt::arg("tap", qemu_fd::tap),
                    fmt::arg("mac", guest_network::guest_mac),
                    fmt::arg("accelerator", accelerator_argument(program, shape)),
                    fmt::arg("cpu", cpu_argument(program, baseline)), fmt::arg("vcpu", shape.vcpu),
                    fmt::arg("memory", shape.memory_mib), fmt::arg("memory_path", qemu_fd::memory_path),
                    fmt::arg("monitor", qemu_fd::monitor), fmt::arg("channel", qemu_fd::channel),
                    fmt::arg("disk", qemu_fd::disk), fmt::arg("disk_read_only", qemu_fd::disk_read_only)),
        ' ');
}

/// After the other devices, which so keep their addresses. The descriptors follow those that have names.
void add_drive(SpawnOptions& options, std::vector<Fd>& opened, const Drive& drive, const DiskRates& rates) {
    const std::size_t set = options.descriptors.size();
    std::string arguments;
    for (const int mode : drive.writable ? std::vector{O_RDWR, O_RDONLY} : std::vector{O_RDONLY}) {
        arguments += fmt::format("-add-fd fd={},set={} ", options.descriptors.size(), set);
        options.descriptors.push_back(opened.emplace_back(open_file(drive.file, mode)).get());
    }
    arguments += fmt::format(
        "-drive if=none,id={0},format=raw,file=/dev/fdset/{1},file.locking=off,{2},throttling.bps-total={3},"
        "throttling.iops-total={4},throttling.group=all -device virtio-blk-device,drive={0}",
        drive.file.filename().string(), set, drive.writable ? "discard=unmap,werror=enospc" : "readonly=on",
        rates.bytes_per_second, rates.operations_per_second);
    std::ranges::move(split(arguments, ' '), std::back_inserter(options.argv));
}

std::string kernel_arguments(const Program& program) {
    std::string arguments = std::string(common_kernel_arguments) + " reboot=t";
    if (program.kvm) return arguments;
    // QEMU 7 can leave an operand of CMPXCHG16B's predecessor in the flags. The kernel's allocator uses it all the
    // time, and an interrupt right behind it then ends in a double fault.
    if (major_of(program.version) == 7) arguments += " clearcpuid=cx16";
    // The emulator translates a program anew for each address that it gets, which makes a spawn four times as slow.
    arguments += " norandmaps";
    // Pressure accounting is in the path of every switch between tasks.
    arguments += " psi=0";
    // An emulated guest cannot calibrate its clock, and does not speculate.
    return arguments + fmt::format(" tsc_early_khz={} tsc=reliable no_timer_check mitigations=off", measure_tsc_khz());
}

class QemuRuntime final : public Runtime {
public:
    QemuRuntime(Context context, Program program)
        : context_(std::move(context)),
          program_(std::move(program)),
          info_(describe(program_, device_set, context_.tuning)),
          jail_(files_of(program_.path), {{shim(), shim_in_jail}}) {}

    RuntimeInfo info() const override { return info_; }

    Task<std::unique_ptr<Vm>> launch(VmSpec spec) override {
        QemuProcess started = co_await context_.threads.run([&] { return spawn(spec, {}); });
        auto vm = std::make_unique<QemuVm>(context_, std::move(started), spec.directory);
        if (spec.bare && spec.state) co_await vm->restore_through_monitor(*spec.state);
        co_return vm;
    }

    Task<std::unique_ptr<Standby>> start_ahead(VmSpec spec) override {
        std::array<int, 2> ends{};
        check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
        Fd ours(ends[0]);
        QemuProcess started = co_await context_.threads.run([&] { return spawn(spec, Fd(ends[1])); });
        auto vm = std::make_unique<QemuVm>(context_, std::move(started), spec.directory);
        auto standby = std::make_unique<QemuStandby>(context_, std::move(vm), std::move(ours));
        co_await start_or_kill(standby->vm(), standby->settle(spec.shape.memory_mib * mib));
        co_return standby;
    }

private:
    QemuProcess spawn(const VmSpec& spec, Fd handover) const {
        const bool is_ahead = static_cast<bool>(handover);
        std::array<Fd, qemu_fd::count> files;
        files[qemu_fd::handover] = std::move(handover);
        files[qemu_fd::monitor] = listen_unix(spec.directory / monitor_socket);
        files[qemu_fd::channel] = listen_unix(spec.directory / channel_socket);
        files[qemu_fd::memory] = open_file(spec.memory, O_RDONLY);
        files[qemu_fd::disk] = open_file(spec.disk, O_RDWR);
        files[qemu_fd::disk_read_only] = open_file(spec.disk, O_RDONLY);
        if (spec.state) files[qemu_fd::state] = open_file(*spec.state, O_RDONLY);
        if (program_.kvm) files[qemu_fd::kvm] = open_file("/dev/kvm", O_RDWR);
        Fd channel = connect_unix(spec.directory / channel_socket);

        // A pipe that nobody empties bounds what QEMU can log. It never blocks on it.
        Pipe errors = make_pipe();
        set_nonblocking(errors.read);
        set_nonblocking(errors.write);
        files[STDERR_FILENO] = std::move(errors.write);

        const RuntimeInfo& machine = spec.machine ? *spec.machine : info_;
        const DiskRates& rates = context_.tuning.disk_rates;
        SpawnOptions options{.argv = machine_arguments(spec.shape, program_, machine.cpu_baseline, rates),
                             .environment = {{"LD_PRELOAD=" + (spec.bare ? shim().string() : shim_in_jail)}},
                             .descriptors = {}};
        for (const Fd& file : files) options.descriptors.push_back(file.get());
        options.descriptors[qemu_fd::tap] = spec.tap.get();
        std::vector<Fd> drives;
        for (const Drive& drive : other_drives(spec.directory)) add_drive(options, drives, drive, rates);
        std::vector<std::string>& argv = options.argv;
        if (machine.devices > 2) argv.insert(argv.end(), {"-device", "virtio-balloon-device,free-page-reporting=on"});
        argv.insert(argv.begin(), {program_.path, "-name", spec.id.str(), "-L", "/berth"});
        std::vector<JailFile> boot_files;
        if (spec.state || is_ahead) {
            argv.insert(argv.end(),
                        {"-incoming", spec.bare || is_ahead ? "defer" : fmt::format("fd:{}", qemu_fd::state)});
        } else {
            boot_files = {{spec.boot.kernel, "/vm/kernel"}, {spec.boot.initrd, "/vm/initrd"}};
            argv.insert(argv.end(),
                        {"-kernel", "/vm/kernel", "-initrd", "/vm/initrd", "-append", kernel_arguments(program_)});
        }
        const Fd cell = spec.bare ? Fd() : jail_.make_cell(boot_files, 0);
        return {spawn_vmm(std::move(options), context_, spec, cell), std::move(channel), std::move(errors.read)};
    }

    Context context_;
    Program program_;
    RuntimeInfo info_;
    Jail jail_;
};

Program find_qemu(const Path& /*chosen*/, const Path& /*cache_dir*/) {
    const std::optional<Path> found = find_program("qemu-system-x86_64");
    if (!found) throw Error(Code::failed_precondition, "QEMU is not installed: apt-get install qemu-system-x86");
    const std::string banner = split(run_program({*found, "--version"}, after(30s)), '\n')[0];
    const std::vector<std::string> words = split(banner, ' ');
    const std::string version = words.size() > 3 ? words[3] : "";
    if (major_of(version) < 7)
        throw Error(Code::failed_precondition, "QEMU 7 or later is needed, and this is " + quote(banner));
    return {"qemu", version, std::filesystem::canonical(*found)};
}

std::unique_ptr<Runtime> make_qemu_runtime(const Context& context, const Program& program) {
    return std::make_unique<QemuRuntime>(context, program);
}

std::unique_ptr<Vm> adopt_qemu(const Context& context, Subprocess process, const Path& directory) {
    return std::make_unique<QemuVm>(context, QemuProcess{std::move(process), {}, {}}, directory);
}

}  // namespace

const Driver& qemu_driver() {
    static const Driver driver{.name = "qemu",
                               .short_name = "qemu",
                               .can_emulate = true,
                               .find = find_qemu,
                               .make_runtime = make_qemu_runtime,
                               // It comes last, and a start that was cut short may have left no file of its own.
                               .owns = [](const Path&) { return true; },
                               .adopt = adopt_qemu};
    return driver;
}

}  // namespace berth::vmm
