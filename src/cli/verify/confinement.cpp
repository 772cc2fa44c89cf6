// What the kernel says of each VMM and gateway.
#include <sys/stat.h>

#include "base/process/cgroups.hpp"
#include "base/process/owned_process.hpp"
#include "cli/verify/checks.hpp"
#include "model/network/guest_network.hpp"
#include "network/networks.hpp"
#include "storage/pool.hpp"
#include "worker/vm/machine.hpp"

namespace berth::cli::verification {
namespace {

namespace fs = std::filesystem;

struct Subject {
    Subprocess process;
    Path vm_directory;
    bool is_gateway = false;

    Path proc() const { return "/proc/" + std::to_string(process.pid()); }

    /// The words of a line of `status`.
    std::vector<std::string> status(const std::string& field) const {
        const std::string text = read_file(proc() / "status");
        const std::size_t start = text.find("\n" + field + ":") + field.size() + 2;
        return split(trim(text.substr(start, text.find('\n', start) - start)), '\t');
    }
};

Problem has_own_user(const Subject& subject) {
    const std::vector<std::string> uids = subject.status("Uid");
    if (uids != std::vector(4, std::to_string(confined_uid(subject.process.pid()))))
        return "has the uids " + join(uids, " ");
    return subject.status("Groups")[0].empty() ? Problem() : "has more groups";
}

Problem has_no_capabilities(const Subject& subject) {
    for (const char* set : {"CapPrm", "CapEff", "CapAmb"}) {
        if (subject.status(set)[0].find_first_not_of('0') != std::string::npos) return "has capabilities";
    }
    return subject.status("NoNewPrivs")[0] == "1" ? Problem() : "could gain privileges";
}

Problem has_seccomp(const Subject& subject) {
    const auto filters = [](const Path& task) {
        return number_after(read_file_if_present(task / "status").value_or(""), "Seccomp_filters:").value_or(99);
    };
    // Neither one that it inherited counts, nor the one that Berth puts beneath a VMM's own.
    const std::int64_t given = filters("/proc/self") + (subject.is_gateway ? 0 : 1);
    for (const std::string& thread : list_directory(subject.proc() / "task")) {
        const Path task = subject.proc() / "task" / thread;
        const bool of_kernel = read_file_if_present(task / "comm").value_or("").starts_with("kvm-");
        if (!of_kernel && filters(task) <= given) return "has a thread without a seccomp filter of its own";
    }
    return std::nullopt;
}

Problem has_own_namespaces(const Subject& subject) {
    for (const std::string kind : {"mnt", "pid", "ipc"}) {
        if (fs::equivalent(subject.proc() / "ns" / kind, "/proc/self/ns/" + kind))
            return "shares the host's " + kind + " namespace";
    }
    const std::vector<std::string> lines = split(trim(read_file(subject.proc() / "net/dev")), '\n');
    const bool has_tap =
        std::ranges::any_of(lines, [](const std::string& line) { return line.contains(guest_network::tap_name); });
    return has_tap && subject.status("NSpid").back() == "1" ? Problem() : "is in a namespace that is not its own";
}

Problem sees_no_host_files(const Subject& subject) {
    for (const Path& path : {Path("/etc/passwd"), Path("/proc/1"), Path("/tmp"), subject.vm_directory}) {
        if (fs::exists(subject.proc() / "root" / path.relative_path())) return "can see " + path.string();
    }
    return std::nullopt;
}

Problem has_limits(const Subject& subject) {
    const Cgroup cgroup = Cgroup::of(subject.process.pid());
    const CgroupLimits limits = cgroup.usage().limits;
    const std::string name = subject.is_gateway ? subject.vm_directory.filename().string()
                                                : worker::MachineFiles{subject.vm_directory}.cgroup().str();
    const bool own = cgroup.directories.at("memory").filename().string().starts_with(name);
    return own && limits.cpu_percent > 0 && limits.memory > 0 && limits.tasks > 0 ? Problem()
                                                                                  : "has no cgroup that limits it";
}

Problem cannot_write_memory(const Subject& subject) {
    const Path memory = subject.vm_directory / "memory";
    struct stat status{};
    check(::stat(memory.c_str(), &status), "stat a memory file");
    if (status.st_uid != 0 || (status.st_mode & 022) != 0)
        return "has a memory file that others than root may write to";
    // After a snapshot, the file that it maps is no longer the one of that name.
    for (const char* kind : {"fd", "map_files"}) {
        for (const std::string& name : list_directory(subject.proc() / kind)) {
            const Path link = subject.proc() / kind / name;
            std::error_code closed;
            const bool is_memory = fs::read_symlink(link, closed).filename().string().starts_with("memory");
            const fs::perms access = fs::symlink_status(link, closed).permissions();
            if (is_memory && !closed && (access & fs::perms::owner_write) != fs::perms::none)
                return "has its memory file open for writing";
        }
    }
    return std::nullopt;
}

std::vector<Subject> find_subjects(const std::vector<Path>& data_dirs, bool gateways) {
    std::vector<Subject> subjects;
    for (const Path& data_dir : data_dirs) {
        const Path vms = storage::Pool::root_in(data_dir) / "vms";
        for (const std::string& name : list_directory(vms)) {
            std::optional<Subprocess> process = recorded_process(
                gateways ? network::Networks::gateway_record(vms / name) : vms / name / vmm::process_record);
            if (process) subjects.push_back({std::move(*process), vms / name, gateways});
        }
    }
    return subjects;
}

Problem first_problem(const std::vector<Subject>& subjects, Problem (*test)(const Subject&)) {
    for (const Subject& subject : subjects) {
        Problem problem;
        try {
            problem = test(subject);
        } catch (const std::exception& error) {
            problem = error.what();
        }
        if (problem && !subject.process.wait(Clock::now()))
            return "process " + std::to_string(subject.process.pid()) + " " + *problem;
    }
    const auto has_ended = [](const Subject& subject) { return subject.process.wait(Clock::now()); };
    return std::ranges::all_of(subjects, has_ended) ? "none is running" : Problem();
}

}  // namespace

void check_confinement(Verdict& verdict, const std::vector<Path>& data_dirs) {
    const std::vector<Subject> vmms = find_subjects(data_dirs, false);
    const std::vector<Subject> gateways = find_subjects(data_dirs, true);
    // One that has only just started is still confining itself.
    std::this_thread::sleep_for(1s);
    for (const std::string kind : {"vmm", "gateway"}) {
        const auto add = [&](const char* name, const char* claim, Problem (*test)(const Subject&)) {
            verdict.check(kind + "_" + name, claim,
                          [&] { return first_problem(kind == "vmm" ? vmms : gateways, test); });
        };
        add("user", "each has a uid of its own", has_own_user);
        add("capabilities", "none has or can gain any", has_no_capabilities);
        add("seccomp", "each has a filter", has_seccomp);
        add("root", "none sees the host's files", sees_no_host_files);
        add("limits", "each has limits on CPU, memory and tasks", has_limits);
        if (kind != "vmm") continue;
        add("namespaces", "each has its own mount, PID, IPC and network namespaces", has_own_namespaces);
        add("shared_memory", "none can write to the memory that clones share", cannot_write_memory);
    }
}

}  // namespace berth::cli::verification
