#include "base/process/owned_process.hpp"

#include <sys/stat.h>

#include <csignal>

#include "base/crypto/crypto.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace berth {
namespace {

constexpr gid_t first_group = 0x7900'0000;

/// The pid, the process's start and the host's boot, which no other process will ever share. Empty once it has ended.
std::string identity_of(const Subprocess& process) {
    static const std::string boot(trim(read_file("/proc/sys/kernel/random/boot_id")));
    constexpr std::size_t start_time = 20;  // Counted from the name, which is the process's to choose.
    try {
        const std::string status = read_file("/proc/" + std::to_string(process.pid()) + "/stat");
        if (process.wait(Clock::now())) return "";
        return join({std::to_string(process.pid()), split(status.substr(status.rfind(')')), ' ').at(start_time), boot},
                    " ");
    } catch (const Error&) {
        if (process.wait(Clock::now())) return "";
        throw;
    }
}

}  // namespace

std::string installation_of(const Path& data_dir) { return sha256_hex(data_dir.string()).substr(0, 12); }

gid_t group_of(const std::string& installation) {
    return first_group + static_cast<gid_t>(std::stoul(installation.substr(0, 6), nullptr, 16));
}

std::vector<Subprocess> owned_processes(const std::string& installation) {
    const gid_t group = group_of(installation);
    const auto is_owned = [&](pid_t pid) {
        struct stat status{};
        // It is root's for a moment, while it confines itself.
        return ::stat(("/proc/" + std::to_string(pid)).c_str(), &status) == 0 && status.st_gid == group &&
               (status.st_uid == 0 || status.st_uid == confined_uid(pid));
    };
    std::vector<Subprocess> found;
    for (const std::string& entry : list_directory("/proc")) {
        const auto pid = static_cast<pid_t>(parse_integer(entry).value_or(0));
        if (pid == 0 || !is_owned(pid)) continue;
        std::optional<Subprocess> process = Subprocess::find(pid);
        if (process && is_owned(pid) && !process->wait(Clock::now())) found.push_back(std::move(*process));
    }
    return found;
}

void record_process(const Path& record, const Subprocess& process) {
    try {
        write_file(record, identity_of(process));
    } catch (const Error&) {
        end_process(process);
        throw;
    }
}

std::optional<Subprocess> recorded_process(const Path& record) {
    const std::string identity = read_file_if_present(record).value_or("");
    const auto pid = static_cast<pid_t>(number_after(identity, "").value_or(0));
    std::optional<Subprocess> process = pid > 0 ? Subprocess::find(pid) : std::nullopt;
    if (process && identity_of(*process) != identity) return std::nullopt;
    return process;
}

void end_process(const Subprocess& process) {
    process.signal(SIGKILL);
    if (!process.wait(after(120s)))
        throw Error(Code::internal, "process " + std::to_string(process.pid()) + " did not end when killed");
    process.reap();
}

}  // namespace berth
