#include "guest/boot/systemd.hpp"

#include <linux/sched.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "guest/boot/defaults.hpp"
#include "guest/boot/identity.hpp"
#include "guest/core/disk_file.hpp"
#include "guest/core/namespaces.hpp"
#include "guest/core/proc_file.hpp"
#include "guest/trust/trust.hpp"
#include "model/network/guest_network.hpp"

namespace berth::guest {
namespace {

constexpr std::array programs{"/usr/lib/systemd/systemd", "/lib/systemd/systemd"};

constexpr std::array masked_units{// The agent has the console, the network, the devices, the machine id and /tmp.
                                  "console-getty.service", "getty.target", "systemd-networkd-wait-online.service",
                                  "NetworkManager-wait-online.service", "systemd-machine-id-commit.service",
                                  "kmod-static-nodes.service", "tmp.mount",
                                  // These would take apt's lock in every new sandbox, whose clock has just leapt.
                                  "apt-daily.timer", "apt-daily-upgrade.timer"};

/// In /run and with early names, so that the template's own settings win.
void configure() {
    const auto set = [](const std::string& program, const std::string& text) {
        ensure_line("/run/systemd/" + program + ".conf.d/00-berth.conf", "", text);
    };
    std::string variables;
    for (const auto& [name, value] : Trust::variables()) variables.append(" ").append(name).append("=").append(value);
    const std::string files = std::to_string(open_files.rlim_cur) + ":" + std::to_string(open_files.rlim_max);
    set("system", "[Manager]\nDefaultTimeoutStopSec=15s\nDefaultTasksMax=infinity\nDefaultLimitNOFILE=" + files +
                      "\nDefaultEnvironment=" + variables + "\n");
    // On the disk, journalctl would not find the entries from under an earlier machine id.
    set("journald", "[Journal]\nStorage=volatile\nRuntimeMaxUse=16M\nRuntimeMaxFileSize=2M\n");
    set("resolved", std::string("[Resolve]\nDNS=") + guest_network::router + "\n");
    // In place of the rules that would empty /tmp at each boot.
    ensure_line("/run/tmpfiles.d/tmp.conf", "", "d /tmp 1777 root root -\nd /var/tmp 1777 root root -\n");
    std::filesystem::create_directories("/run/systemd/system");
    for (const char* unit : masked_units)
        std::ignore = ::symlink("/dev/null", (Path("/run/systemd/system") / unit).c_str());
}

/// Closes `prepared` once commands can join it.
[[noreturn]] void become_systemd(Fd prepared) {
    ::umount2("/proc", MNT_DETACH);
    ::mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr);
    mount_boot_id();
    ::mount(nullptr, "/", nullptr, MS_REC | MS_SHARED, nullptr);
    prepared.reset();
    ::setsid();
    const int nothing = ::open("/dev/null", O_RDWR);
    for (const int stream : {0, 1, 2}) ::dup2(nothing, stream);
    ::close_range(3, ~0U, 0);
    // A sandbox can stand still for any time, which a watchdog would take for a hang.
    const std::array<const char*, 4> argv{"/sbin/init", "--show-status=no", "--service-watchdogs=no", nullptr};
    const std::array<const char*, 2> variables{"container=berth", nullptr};
    for (const char* program : programs)
        ::execve(program, const_cast<char**>(argv.data()), const_cast<char**>(variables.data()));
    ::_exit(127);
}

}  // namespace

bool Systemd::is_installed() {
    return std::ranges::any_of(programs, [](const char* program) { return ::access(program, X_OK) == 0; });
}

void Systemd::start() {
    if (pid_) return;
    configure();
    workload_.delegate_controllers();
    tree_ = workload_.make_tree();
    Pipe prepared = make_pipe();
    clone_args arguments{};
    arguments.flags = CLONE_NEWPID | CLONE_NEWNS | CLONE_INTO_CGROUP;
    arguments.exit_signal = SIGCHLD;
    arguments.cgroup = tree_.directory.get();
    const long pid = check(::syscall(SYS_clone3, &arguments, sizeof arguments), "start systemd");
    if (pid == 0) become_systemd(std::move(prepared.write));
    prepared.write.reset();
    pollfd end{prepared.read.get(), POLLIN, 0};
    ::poll(&end, 1, 10'000);
    pid_ = static_cast<pid_t>(pid);
    started_at_ = Clock::now();
    start_children_beside(pid_);
}

void Systemd::exited(int status) {
    pid_.reset();
    start_children_beside(std::nullopt);
    // The kernel reports `reboot` and `poweroff` in a namespace as these signals.
    const bool was_asked = WIFSIGNALED(status) && (WTERMSIG(status) == SIGHUP || WTERMSIG(status) == SIGINT);
    if (was_asked || Clock::now() - started_at_ > 5s) return start();
    std::ignore = std::fputs("berth-guest: systemd could not boot, so commands run without it\n", stderr);
}

void Systemd::renew_journal() const {
    if (!pid_) return;
    const std::string listed =
        read_start("system.slice/systemd-journald.service/cgroup.procs", 64, tree_.directory.get());
    if (const std::int64_t journald = number_after(listed, "").value_or(0); journald > 1)
        ::kill(static_cast<pid_t>(journald), SIGTERM);
}

}  // namespace berth::guest
