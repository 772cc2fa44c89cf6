// Wires the API together, with a worker of its own or as a replica, and takes it apart in order.
#include "api/router.hpp"
#include "base/crypto/crypto.hpp"
#include "base/log.hpp"
#include "cluster/transport/tls.hpp"
#include "control/cluster/enrolment.hpp"
#include "control/cluster_replica.hpp"
#include "control/single_server.hpp"
#include "server/data_dir.hpp"
#include "server/database.hpp"
#include "server/listener_tls.hpp"
#include "server/network_settings.hpp"
#include "server/process.hpp"

namespace berth::server {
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

control::Options control_options(const Config& config, const network::Options& network,
                                 std::shared_ptr<storage::Bucket> bucket) {
    return {.limits = {config.largest, config.strict_runtime},
            .egress = {network.perimeter, config.audit_retention, config.audit_max_records},
            .credentials = credential_sources(config, network),
            .scratch = {config.data_dir / "builds", config.disk_reserve},
            .traces = {config.telemetry.traces_url, config.telemetry.traces_headers},
            .warm_pool = config.warm_pool,
            .bucket = std::move(bucket),
            .sweep_interval = config.object_sweep_interval,
            .worker_lease = config.cluster.lease,
            .builds_at_once = config.builds_at_once,
            .suspends_at_once = std::max<std::size_t>(8, core_count())};
}

class ApiDaemon {
public:
    // What can fail to open comes before the worker, which mounts the pool.
    ApiDaemon(const Executor& executor, ServerProcess& process)
        : config_(process.config),
          tasks_(executor),
          signals_(executor, std::move(process.signals)),
          network_(process.network()),
          tls_(listener_tls(config_)),
          bucket_(process.open_bucket()),
          database_(open_database(executor, config_)),
          deployment_(config_.role == "all" ? single_server(executor, process) : cluster_replica(executor)),
          router_(control_, config_.domain, config_.tls, config_.e2b_queue_timeout, [this] { signals_.close(); }),
          server_(executor, std::move(process.listener.socket), router_, tls_) {}

    Task<int> run() {
        tasks_.spawn("start", start());
        co_await signals_.wait_readable(never);
        log::info("shutting down");
        server_.stop_accepting();
        const Deadline deadline = after(drain_time);
        co_await control_.drain(deadline);
        co_await server_.drain(false, deadline);
        tasks_.cancel();
        if (cluster_listener_) cluster_listener_->close();
        std::set<VmId> wanted = co_await deployment_->stop(after(cancel_time));
        co_await server_.drain(true, after(2s));
        if (worker_) co_await worker_->close(std::move(wanted));
        co_return status_;
    }

private:
    std::unique_ptr<control::Deployment> single_server(const Executor& executor, ServerProcess& process) {
        worker_ = std::make_unique<worker::LocalWorker>(executor, process.worker_options(bucket_));
        return std::make_unique<control::SingleServer>(
            executor, *database_, control_options(config_, network_, bucket_), *worker_,
            control::OwnWorkerOptions{config_.memory_overcommit, config_.object_cache});
    }

    std::unique_ptr<control::Deployment> cluster_replica(const Executor& executor) {
        http::Listener listener = http::Listener::open(config_.cluster.listen);
        const std::string address = config_.cluster.advertise.empty() ? listener.address : config_.cluster.advertise;
        if (address.starts_with("0.0.0.0:") || address.starts_with("[::]:"))
            throw Error(Code::invalid_request,
                        "workers cannot dial " + address + ": set --advertise to this host's own address");
        cluster_listener_.emplace(executor, std::move(listener.socket));
        return std::make_unique<control::ClusterReplica>(
            executor, *database_, control_options(config_, network_, bucket_),
            control::ReplicaOptions{address, std::bind_front(store::open_postgres_notices, config_.database, executor),
                                    [] { std::_Exit(1); }});
    }

    Task<> start() {
        std::optional<Error> error = co_await attempt(open());
        if (!error || control_.draining()) co_return;
        log::error(std::string("cannot start: ") + error->what());
        status_ = 1;
        signals_.close();
    }

    void accept_workers(AsyncFd& listener) {
        control::Enrolment& enrolment =
            enrolment_.emplace(control_.context(), control_.secrets(), control_.snapshots(),
                               join_token(config_, control_.secrets().token_for("join")), config_.cluster.lease);
        control::WorkerListener& workers = control_.workers();
        workers.enrol = std::bind_front(&control::Enrolment::join, &enrolment);
        tasks_.spawn("accept workers",
                     cluster::accept_tls(listener, enrolment.authority().server_context(),
                                         std::bind_front(&control::WorkerListener::accept, &workers)));
    }

    Task<> open() {
        co_await deployment_->open(std::bind_front(admin_key, std::cref(config_)));
        if (cluster_listener_) accept_workers(*cluster_listener_);
        tasks_.spawn("accept connections", server_.run());
        co_await deployment_->start();
    }

    const Config& config_;
    TaskGroup tasks_;
    AsyncFd signals_;
    network::Options network_;
    std::optional<http::Tls> tls_;
    std::shared_ptr<storage::Bucket> bucket_;
    std::unique_ptr<store::Database> database_;
    std::unique_ptr<worker::LocalWorker> worker_;
    std::optional<AsyncFd> cluster_listener_;
    std::unique_ptr<control::Deployment> deployment_;
    control::ControlPlane& control_ = deployment_->control();
    std::optional<control::Enrolment> enrolment_;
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

}  // namespace berth::server
