#include "cli/client/scratch_server.hpp"

#include <fmt/format.h>
#include <sys/mount.h>

#include <csignal>

#include "base/process/cgroups.hpp"
#include "base/process/owned_process.hpp"
#include "cli/client/local_server.hpp"
#include "cli/terminal/output.hpp"
#include "server/data_dir.hpp"
#include "storage/pool.hpp"

namespace berth::cli {
namespace {

constexpr std::array stop_signals{SIGINT, SIGTERM, SIGHUP};

/// Marks a directory that may be removed with all that it holds.
constexpr const char* mark = "berth-scratch";

}  // namespace

ScratchServer::ScratchServer(server::Config config, const std::string& command)
    : config_(std::move(config)), data_dir_(config_.data_dir / command) {
    server::DataDir{config_.data_dir}.create();
    lock_ = try_lock_file(config_.data_dir / (command + ".lock"));
    if (!lock_)
        throw Error(Code::conflict, "another `berth " + command + "` is running on " + config_.data_dir.string());
    if (!list_directory(data_dir_).empty() && !std::filesystem::exists(data_dir_ / mark)) {
        throw Error(Code::conflict, fmt::format("`berth {}` needs {} for itself, and it holds other files: move them",
                                                command, data_dir_.string()));
    }
    sigset_t signals;
    ::sigemptyset(&signals);
    for (const int number : stop_signals) ::sigaddset(&signals, number);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    clear();
    server::DataDir{data_dir_}.create();
    write_file(data_dir_ / mark, "");
}

ScratchServer::~ScratchServer() {
    try {
        clear();
    } catch (const std::exception& error) {
        note(error.what());
    }
}

void ScratchServer::check_interruption() {
    sigset_t pending;
    ::sigpending(&pending);
    if (std::ranges::any_of(stop_signals, [&](int number) { return ::sigismember(&pending, number) == 1; }))
        throw Error(Code::conflict, "interrupted");
}

void ScratchServer::start(server::Settings settings) {
    if (server_) end_process(*server_);
    settings.insert({{"data-dir", data_dir_},
                     {"config", "/dev/null"},
                     {"listen", "127.0.0.1:0"},
                     {"cache-dir", config_.cache_dir},
                     {"runtime", config_.runtime},
                     {"accelerator", config_.accelerator},
                     {"cgroup-parent", config_.cgroup_parent},
                     {"guest-timeout", format_duration(config_.guest_timeout)},
                     {"disk-reserve-mib", std::to_string(config_.disk_reserve / mib)}});
    for (const auto& [runtime, program] : config_.vmm_programs) settings[runtime] = program;
    const server::DataDir data{data_dir_};
    const Fd log = open_file(data.log(), O_WRONLY | O_CREAT | O_APPEND);
    SpawnOptions options{.argv = serve_command(settings),
                         .environment = std::vector<std::string>(),
                         .descriptors = {-1, log.get(), log.get()}};
    for (const char* name : {"PATH", "INVOCATION_ID"}) {
        if (const char* value = ::secure_getenv(name))
            options.environment->push_back(fmt::format("{}={}", name, value));
    }
    server_ = Subprocess::spawn(options);
    const server::ServerRecord server = await_server(data, [&]() -> const Subprocess& { return *server_; });
    api_ = std::make_unique<ApiClient>(Endpoint{server.url, std::string(trim(read_file(data.token())))});
}

void ScratchServer::clear() {
    if (server_) end_process(*server_);
    server_.reset();
    for (const Subprocess& process : owned_processes(installation_of(data_dir_))) end_process(process);
    Cgroups(data_dir_, "none").sweep(true);
    ::umount2(storage::Pool::root_in(data_dir_).c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
    // The mark goes last, so that the next run may finish a removal that was cut short.
    for (const std::string& name : list_directory(data_dir_)) {
        if (name != mark) std::filesystem::remove_all(data_dir_ / name);
    }
    std::filesystem::remove_all(data_dir_);
}

}  // namespace berth::cli
