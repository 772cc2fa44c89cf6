#include "secret_traffic.hpp"

#include "store/queries/egress_queries.hpp"
#include "tenant.hpp"

namespace berth::sim {
namespace {

/// In a window that outlasts the run.
constexpr std::int64_t use_limit = 12;

}  // namespace

Task<> SecretTraffic::create_secret() {
    const Secret secret{.name = secret_name,
                        .hosts = {Destination::parse(secret_host, "hosts")},
                        .rate_limit = RateLimit{use_limit, 24h}};
    co_await simulation_.ask([&, key = simulation_.new_key()](control::ControlPlane& control) {
        return control.secrets().create(simulation_.admin, secret, "a value of the secret", key);
    });
}

Task<> SecretTraffic::use(Daemon& daemon, EffectivePolicy effective, std::string path) {
    const SecretUse request{
        {{secret_name, SecretUse::by_placeholder, {"authorization"}}}, secret_host, 443, "GET", path};
    world_.boundary(daemon.process);
    const SecretValues reply = co_await daemon.worker->services()->use_secrets(
        network::ControlServices::Subject::of(effective), request, false);
    if (!reply.values.empty()) served_.insert(path);
    if (std::ssize(served_) > use_limit) world_.violate("the secret has been served more often than its limit allows");
}

Task<> SecretTraffic::work(Duration until) {
    for (; world_.elapsed() < until; co_await sleep_for(world_.between({}, 3s))) {
        Machine& machine = world_.pick(simulation_.installation.machines);
        if (machine.running() == nullptr || !machine.host || machine.host->vms.empty()) continue;
        const ModelVm& vm = world_.pick(machine.host->vms).second;
        if (!machine.host->is_active(vm, world_.elapsed()) || machine.daemon->worker->services() == nullptr) continue;
        world_.schedule(
            {}, &machine.daemon->process,
            [this, daemon = machine.daemon.get(), &process = machine.daemon->process, effective = vm.effective] {
                // A gateway fails its request if it gets no value.
                if (process.alive)
                    daemon->tasks.spawn("a gateway's call",
                                        discard(attempt(use(*daemon, effective, "/" + std::to_string(++requests_)))));
            });
    }
}

void SecretTraffic::verify() {
    store::Sql& sql = simulation_.installation.database.sql();
    std::set<std::string> audited;
    for (const AuditRecord& record :
         store::list_audit(sql, simulation_.admin, {.kinds = {AuditKind::secret_injected}, .limit = 1000})) {
        if (!audited.insert(record.path).second) world_.violate("one request has used the secret twice");
    }
    if (!std::ranges::includes(audited, served_)) world_.violate("a use of the secret is not in the audit log");
    if (store::all_secrets(sql).at(0).window_uses != std::ssize(audited))
        world_.violate("the secret's count is not that of its audited uses");
}

}  // namespace berth::sim
