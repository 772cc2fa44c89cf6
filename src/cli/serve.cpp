// `berth serve`: wires the server together, and takes it apart in order.
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <csignal>

#include "api/router.hpp"
#include "base/crypto.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/data_dir.hpp"
#include "cli/network_settings.hpp"
#include "worker/local_worker.hpp"

namespace berth::cli {
namespace {

constexpr auto drain_time = 20s;

/// Call it before any thread starts.
Fd take_stop_signals() {
    sigset_t signals;
    ::sigemptyset(&signals);
    for (const int number : {SIGTERM, SIGINT, SIGHUP}) ::sigaddset(&signals, number);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    return Fd(check(::signalfd(-1, &signals, SFD_CLOEXEC), "signalfd"));
}

void raise_descriptor_limit() {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, 1U << 17U);
    ::setrlimit(RLIMIT_NOFILE, &limit);
}

/// Deleting the file and restarting is how the key is replaced.
std::string admin_key(const DataDir& data) {
    if (!std::filesystem::exists(data.token())) replace_file(data.token(), "e2b_" + random_hex(20) + "\n");
    std::string key(trim(read_file(data.token())));
    if (!key.starts_with("e2b_") || key.size() < 36 || !is_lower_hex(key.substr(4))) {
        throw Error(Code::failed_precondition,
                    data.token().string() + " must hold e2b_ and at least 32 hex digits: delete it to get a new key");
    }
    return key;
}

class Daemon {
public:
    Daemon(const Executor& executor, const Config& config, const network::Options& network, Fd listener, Fd signals)
        : data_{config.data_dir},
          tasks_(executor),
          signals_(executor, std::move(signals)),
          database_(data_.database()),
          worker_(executor, {config.data_dir,
                             {config.runtime, config.accelerator, config.firecracker, config.cache_dir},
                             config.cgroup_parent,
                             {config.disk_bytes_per_second, config.disk_iops},
                             config.disk_reserve,
                             config.guest_timeout,
                             network}),
          control_(executor, database_, worker_,
                   {config.memory_overcommit, config.largest, config.strict_runtime, config.warm_pool, config.key_file,
                    network.perimeter, config.audit_retention, config.audit_max_records}),
          router_(control_, [this] { signals_.close(); }),
          server_(executor, std::move(listener), router_) {}

    Task<int> run() {
        tasks_.spawn("start", start());
        co_await signals_.wait_readable(never);
        log::info("shutting down");
        server_.stop_accepting();
        const Deadline deadline = after(drain_time);
        co_await control_.drain(deadline);
        co_await server_.drain(false, deadline);
        std::set<VmId> wanted = co_await control_.detach();
        co_await server_.drain(true, after(2s));
        co_await worker_.close(std::move(wanted));
        co_return status_;
    }

private:
    Task<> start() {
        std::optional<Error> error = co_await attempt(open());
        if (!error || control_.draining()) co_return;
        log::error(std::string("cannot start: ") + error->what());
        status_ = 1;
        signals_.close();
    }

    Task<> open() {
        co_await control_.open(admin_key(data_));
        tasks_.spawn("accept connections", server_.run());
        co_await control_.start();
    }

    DataDir data_;
    TaskGroup tasks_;
    AsyncFd signals_;
    store::Database database_;
    worker::LocalWorker worker_;
    control::ControlPlane control_;
    api::Router router_;
    http::Server server_;
    int status_ = 0;
};

Task<> run_daemon(Executor executor, const Config& config, const network::Options& network, Fd listener, Fd signals) {
    Daemon daemon(executor, config, network, std::move(listener), std::move(signals));
    int status = 1;
    try {
        status = co_await daemon.run();
    } catch (const std::exception& error) {
        log::error(error.what());
    }
    // All state is safe against a crash, so work that is still under way, such as a template's build, is not awaited.
    std::_Exit(status);
}

}  // namespace

int serve(const Config& config, bool any_port) {
    Fd signals = take_stop_signals();
    raise_descriptor_limit();
    ::umask(077);
    const DataDir data{config.data_dir};
    data.create();
    const Fd claim = data.claim();

    http::Listener listener;
    try {
        listener = http::Listener::open(config.listen);
    } catch (const Error& error) {
        if (!any_port || config.listen_chosen || error.code() != Code::conflict) throw;
        listener = http::Listener::open("127.0.0.1:0");
    }
    const network::Options network =
        network_options(config, parse_port(split(listener.address, ':').back()).value_or(0));
    DataDir::publish(claim, {::getpid(), "http://" + listener.address});
    log::info("listening on http://" + listener.address + ", with the key in " + data.token().string());
    run_event_loop([&](Executor executor) {
        return run_daemon(std::move(executor), config, network, std::move(listener.socket), std::move(signals));
    });
    return 0;
}

}  // namespace berth::cli
