// One world with Berth in it, and the clients' way to that.
#pragma once

#include "invariants.hpp"

namespace berth::sim {

class Simulation {
public:
    Simulation(std::uint64_t seed, const std::function<Setup(World&)>& choose_setup, bool verbose = false);

    World world;
    Installation installation;
    Invariants invariants{world, installation};
    Process& clients = world.add_process("clients", {});
    Caller admin;

    /// Runs `script` among the clients once Berth is ready, and checks the invariants after each step. Returns the
    /// first violation, or the script's error. Call it once.
    std::string run(const std::function<Task<>()>& script, Duration time_limit = 30min);

    /// Sends the request to any replica until one gives an answer that is not a 503, as an SDK does. A reply can be
    /// lost.
    template <class Request, class Result = std::invoke_result_t<Request, control::ControlPlane&>::value_type>
    Task<Result> ask(Request request) {
        if constexpr (std::is_void_v<Result>) {
            co_await ask_erased(request);
        } else {
            std::unique_ptr<Result> result;
            co_await ask_erased([&](control::ControlPlane& control) { return keep(request(control), result); });
            co_return std::move(*result);
        }
    }

    /// A key for one request and its repeats.
    store::Idempotency new_key() { return {std::to_string(++keys_), "request"}; }

    // Each of these is one request of the API, or a wait for its operation.
    Task<control::Accepted> create(SandboxSpec spec, NetworkPatch network = {});
    Task<control::Accepted> submit(SandboxId id, Action action, OperationInput input = {});
    Task<Operation> await(OperationId id);
    Task<Operation> perform(SandboxId id, Action action, OperationInput input = {});
    Task<Sandbox> get(SandboxId id);
    Task<> write(SandboxId id, std::int64_t number);
    Task<Contents> read(SandboxId id);
    Task<> set_quota(Quota quota);
    Task<> steer(std::string node, control::NodeVerb verb);

    /// Builds the template `service`, which has a start command and a ready check.
    Task<> build_service_template();

    /// Returns once nothing is unfinished or left over, and otherwise reports a violation after `patience`.
    Task<> await_clean(Duration patience, bool copies_too = true);

private:
    using Erased = std::function<Task<>(control::ControlPlane&)>;
    struct Exchange;

    template <class Result>
    static Task<> keep(Task<Result> task, std::unique_ptr<Result>& result) {
        result = std::make_unique<Result>(co_await std::move(task));
    }

    Task<> ask_erased(Erased request);
    static Task<> serve(Daemon& daemon, const Erased& request, Exchange& exchange, ScopeExit reply);
    Task<> play(const std::function<Task<>()>& script);
    void wind_up(TaskGroup& tasks);

    std::int64_t keys_ = 0;
};

}  // namespace berth::sim
