// Wires the API together, with a worker of its own or as a replica, and takes it apart in order.
#include "api/router.hpp"
#include "base/crypto.hpp"
#include "base/log.hpp"
#include "cli/data_dir.hpp"
#include "cli/database.hpp"
#include "cli/listener_tls.hpp"
#include "cli/serve/process.hpp"
#include "control/cluster/cluster_fleet.hpp"
#include "control/local_fleet.hpp"

namespace berth::cli {
namespace {

constexpr auto drain_time = 20s;

/// Deleting the file and restarting is how a single server's key is replaced. A replica without one leaves the key
/// alone.
std::optional<std::string> admin_key(const Config& config, bool has_had_one) {
    const Path& file = config.admin_token;
    if (!std::filesystem::exists(file) && has_had_one && config.role == "api") return std::nullopt;
    if (!std::filesystem::exists(file)) replace_file(file, "e2b_" + random_hex(20) + "\n");
    std::string key(trim(read_file(file)));
    if (!key.starts_with("e2b_") || key.size() < 36 || !is_lower_hex(key.substr(4)))
        throw Error(Code::failed_precondition,
                    file.string() + " must hold e2b_ and at least 32 hex digits: delete it to get a new key");
    return key;
}

std::string join_token(const Config& config, const std::string& usual) {
    if (!config.cluster.join_token.empty()) return read_join_token(config.cluster.join_token);
    replace_file(DataDir{config.data_dir}.join_token(), usual + "\n");
    return usual;
}

std::unique_ptr<control::Fleet> cluster_fleet(const Executor& executor, const Config& config) {
    http::Listener listener = http::Listener::open(config.cluster.listen);
    const std::string address = config.cluster.advertise.empty() ? listener.address : config.cluster.advertise;
    if (address.starts_with("0.0.0.0:") || address.starts_with("[::]:"))
        throw Error(Code::invalid_request,
                    "workers cannot dial " + address + ": set --advertise to this host's own address");
    return std::make_unique<control::ClusterFleet>(
        executor, std::move(listener.socket),
        control::ClusterOptions{config.database, address, config.cluster.lease,
                                std::bind_front(join_token, std::cref(config))});
}

class ApiDaemon {
public:
    // What can fail to open comes before the worker, which mounts the pool.
    ApiDaemon(const Executor& executor, ServerProcess& process)
        : config_(process.config),
          tasks_(executor),
          signals_(executor, std::move(process.signals)),
          perimeter_(process.network().perimeter),
          tls_(listener_tls(config_)),
          objects_(process.open_objects()),
          database_(open_database(config_)),
          worker_(config_.role == "all"
                      ? std::make_unique<worker::LocalWorker>(executor, process.worker_options(objects_))
                      : nullptr),
          fleet_(worker_ ? std::make_unique<control::LocalFleet>(*database_, *worker_, config_.memory_overcommit)
                         : cluster_fleet(executor, config_)),
          control_(executor, *database_, *fleet_,
                   {config_.largest,
                    config_.strict_runtime,
                    config_.warm_pool,
                    perimeter_,
                    config_.audit_retention,
                    config_.audit_max_records,
                    config_.data_dir / "builds",
                    config_.disk_reserve,
                    {objects_, config_.object_cache, config_.object_sweep_interval},
                    {config_.telemetry.traces_url, config_.telemetry.traces_headers}}),
          router_(control_, config_.domain, config_.tls, [this] { signals_.close(); }),
          server_(executor, std::move(process.listener.socket), router_, tls_) {}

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
        if (worker_) co_await worker_->close(std::move(wanted));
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
        co_await control_.open(std::bind_front(admin_key, std::cref(config_)));
        tasks_.spawn("accept connections", server_.run());
        co_await control_.start();
    }

    const Config& config_;
    TaskGroup tasks_;
    AsyncFd signals_;
    Perimeter perimeter_;
    std::optional<http::Tls> tls_;
    std::shared_ptr<storage::SnapshotStore> objects_;
    std::unique_ptr<store::Database> database_;
    std::unique_ptr<worker::LocalWorker> worker_;
    std::unique_ptr<control::Fleet> fleet_;
    control::ControlPlane control_;
    api::Router router_;
    http::Server server_;
    int status_ = 0;
};

Task<> run_api(Executor executor, ServerProcess& process) {
    ApiDaemon daemon(executor, process);
    process.publish();
    co_await exit_with(daemon.run());
}

}  // namespace

void serve_api(ServerProcess& process) {
    run_event_loop([&](Executor executor) { return run_api(std::move(executor), process); });
}

}  // namespace berth::cli
