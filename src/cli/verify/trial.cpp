#include "cli/verify/trial.hpp"

#include <fmt/format.h>
#include <sys/mount.h>

#include <csignal>

#include "base/cgroups.hpp"
#include "base/owned_process.hpp"
#include "cli/data_dir.hpp"
#include "cli/local_server.hpp"
#include "cli/output.hpp"
#include "storage/pool.hpp"
#include "worker/base_template.hpp"

namespace berth::cli::verification {
namespace {

constexpr std::array stop_signals{SIGINT, SIGTERM, SIGHUP};

/// It also holds back the signals that would end this process before it has cleaned up.
Fd begin(const Config& config) {
    DataDir{config.data_dir}.create();
    if (!std::filesystem::exists(worker::cached_base_template(config.cache_dir))) {
        throw Error(
            Code::failed_precondition,
            "the base template has yet to be built, and verify contacts nothing: run `berth run -- true` first");
    }
    Fd lock = try_lock_file(config.data_dir / "verify.lock");
    if (!lock) throw Error(Code::conflict, "another `berth verify` is running on " + config.data_dir.string());
    sigset_t signals;
    ::sigemptyset(&signals);
    for (const int number : stop_signals) ::sigaddset(&signals, number);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    return lock;
}

}  // namespace

Trial::Trial(const Config& config) : data_dir_(config.data_dir / "verify"), lock_(begin(config)) {
    clear();
    try {
        start(config);
    } catch (const std::exception&) {
        clear();
        throw;
    }
}

Trial::~Trial() {
    try {
        clear();
    } catch (const std::exception& error) {
        note(error.what());
    }
}

void Trial::check_interruption() {
    sigset_t pending;
    ::sigpending(&pending);
    if (std::ranges::any_of(stop_signals, [&](int number) { return ::sigismember(&pending, number) == 1; }))
        throw Error(Code::conflict, "interrupted");
}

void Trial::start(const Config& config) {
    const DataDir data{data_dir_};
    data.create();
    write_file(data_dir_ / "mock.pem", hosts_.root_certificate());
    Settings settings{{"data-dir", data_dir_},
                      {"config", "/dev/null"},
                      {"listen", "127.0.0.1:0"},
                      {"cache-dir", config.cache_dir},
                      {"runtime", config.runtime},
                      {"accelerator", config.accelerator},
                      {"cgroup-parent", config.cgroup_parent},
                      {"guest-timeout", format_duration(config.guest_timeout)},
                      {"disk-reserve-mib", std::to_string(config.disk_reserve / mib)},
                      {"memory-overcommit", "8"},
                      {"resolver", mock::resolver},
                      {"upstream-ca", data_dir_ / "mock.pem"}};
    if (!config.firecracker.empty()) settings["firecracker"] = config.firecracker;
    const Fd log = open_file(data.log(), O_WRONLY | O_CREAT | O_APPEND);
    SpawnOptions options{.argv = serve_command(settings),
                         .environment = std::vector<std::string>(),
                         .descriptors = {-1, log.get(), log.get()}};
    for (const char* name : {"PATH", "INVOCATION_ID"}) {
        if (const char* value = ::secure_getenv(name))
            options.environment->push_back(fmt::format("{}={}", name, value));
    }
    server_ = Subprocess::spawn(options);
    const ServerRecord server = await_server(data, [&]() -> const Subprocess& { return *server_; });
    api_ = std::make_unique<ApiClient>(Endpoint{server.url, std::string(trim(read_file(data.token())))});
}

void Trial::clear() {
    if (server_) end_process(*server_);
    server_.reset();
    for (const Subprocess& process : owned_processes(installation_of(data_dir_))) end_process(process);
    Cgroups(data_dir_, "none").sweep(true);
    ::umount2(storage::Pool::root_in(data_dir_).c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
    std::filesystem::remove_all(data_dir_);
}

std::string Trial::create(const json::object& body) {
    return "/v1/sandboxes/" + cell(api_->perform("POST", "/v1/sandboxes", body).at("sandbox_id"));
}

std::string Trial::run(const std::string& sandbox, const std::string& script) {
    const json::object body{{"command", json::array{"bash", "-c", script}}, {"user", "root"}, {"timeout", "5m"}};
    return from_base64(cell(api_->call("POST", sandbox + "/exec", body).at("stdout_base64"))).value_or("");
}

}  // namespace berth::cli::verification
