#include "scenario.hpp"

#include "base/log.hpp"
#include "store/queries/cluster_queries.hpp"

namespace berth::sim {

Scenario::Scenario(std::uint64_t seed, const Setup& setup)
    : Simulation(seed, [&](World& /*world*/) { return setup; }) {}

Task<SandboxId> Scenario::make(SandboxSpec spec) {
    if (spec.template_ref.empty()) spec.template_ref = "base";
    const control::Accepted accepted = co_await create(std::move(spec));
    if (const std::optional<Failure> failure = (co_await await(accepted.operation)).failure)
        throw Error(Code::internal, "a create has failed: " + failure->message);
    co_return accepted.sandbox;
}

Task<Operation> Scenario::succeed(SandboxId id, Action action, OperationInput input) {
    Operation operation = co_await perform(std::move(id), action, std::move(input));
    if (operation.failure) throw Error(Code::internal, verb_of(action) + " has failed: " + operation.failure->message);
    co_return operation;
}

std::string Scenario::state_of(const SandboxId& id) const {
    return invariants.rows().contains(id) ? invariants.rows().at(id).state : "deleted";
}

Task<Duration> Scenario::reach(SandboxId id, std::string state, Duration patience) {
    const Duration start = world.elapsed();
    for (; state_of(id) != state; co_await sleep_for(50ms)) {
        if (world.elapsed() - start > patience)
            throw Error(Code::internal, "the sandbox is " + state_of(id) + ", and not " + state);
    }
    co_return world.elapsed() - start;
}

Machine& Scenario::machine(const std::string& name) {
    return *std::ranges::find_if(installation.machines,
                                 [&](const Machine& one) { return one.name == name || one.node == name; });
}

ModelVm& Scenario::vm_of(const SandboxId& id) {
    std::optional<Host>& host = home_of(id).host;
    if (!host) throw std::logic_error("the sandbox is on no host");
    return host->vms.at(invariants.rows().at(id).vm);
}

Node Scenario::node(const std::string& id) {
    return store::find_node(installation.database.sql(), id).value_or(Node());
}

bool Scenario::is_active(const SandboxId& id) {
    return invariants.host_of(home_of(id).node)->is_active(vm_of(id), world.elapsed());
}

void Scenario::crash_servers(Duration downtime) {
    for (Machine& one : installation.machines) {
        if (one.serves_api) installation.crash(one, downtime);
    }
}

void Scenario::isolate(const Machine& machine, Duration duration) {
    for (const Machine& other : installation.machines) {
        installation.network.block(machine.name, other.name, duration);
        installation.network.block(other.name, machine.name, duration);
    }
}

void play(std::initializer_list<Setup> setups, const Script& script, std::uint64_t seeds) {
    log::configure("off", false);
    for (const Setup& setup : setups) {
        for (std::uint64_t seed = 1; seed <= seeds && !testing::Test::HasFailure(); ++seed) {
            SCOPED_TRACE(std::string(setup.is_cluster() ? "a cluster" : "a single server") + ", seed " +
                         std::to_string(seed));
            Scenario scenario(seed, setup);
            EXPECT_EQ(scenario.run([&] { return script(scenario); }, 24h), "");
        }
    }
}

testing::AssertionResult is_on_time(Duration took, Duration expected) {
    if (took > expected - 200ms && took < expected + 3s) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it took " << format_duration(std::chrono::floor<Millis>(took));
}

}  // namespace berth::sim
