#include "control/control_plane.hpp"

#include "base/crypto.hpp"
#include "base/log.hpp"
#include "control/recovery.hpp"

namespace berth::control {

ControlPlane::ControlPlane(const Executor& executor, store::Database& database, worker::Worker& worker, Options options)
    : context_{database, worker, std::move(options), TaskGroup(executor)},
      operations_(executor, {context_, fleet_, pools_}) {
    worker.use_services(egress_);
    worker.on_failure([this](const VmId& vm, const std::string& why) {
        const SandboxId owner = fleet_.discharge(vm);
        if (owner.empty()) {
            pools_.forget(vm);
        } else {
            operations_.report_death(owner, vm, why);
        }
    });
}

Task<> ControlPlane::open(std::string admin_key) {
    default_org_ = co_await context_.database.write(
        [&](store::Sql& sql) { return store::set_admin_key(sql, sha256_hex(admin_key)); });
    co_await secrets_.open(default_org_);
}

Task<> ControlPlane::start() {
    co_await recover(context_, fleet_);
    context_.node = co_await context_.worker.prepare([this](std::string step) {
        log::info(step);
        context_.progress = std::move(step);
    });
    const std::vector<SandboxId> busy = co_await context_.database.read(store::sandboxes_with_work);
    co_await pools_.start(default_org_);
    if (context_.phase != Phase::starting) co_return;
    context_.enter(Phase::ready);
    for (const SandboxId& id : busy) operations_.kick(id);
    scheduler_.start();
    egress_.start();
    log::info("ready: " + context_.node.placement.runtime + ", " + context_.node.placement.accelerator);
}

Task<std::optional<Failure>> ControlPlane::run_now(const Sandbox& sandbox, Action action) {
    const OperationId id =
        co_await context_.database.write([&](store::Sql& sql) { return enqueue(sql, sandbox, action).id; });
    operations_.kick(sandbox.id);
    co_return (co_await operations_.await({sandbox.org}, id, never)).failure;
}

Task<> ControlPlane::put_to_rest(Sandbox sandbox, bool force) {
    std::optional<Failure> failure = co_await run_now(sandbox, Action::suspend);
    // A sandbox that died meanwhile is at rest too.
    if (!failure || failure->reason == "invalid_state") co_return;
    if (force) failure = co_await run_now(sandbox, Action::stop);
    if (failure) throw Error(Code::conflict, "cannot suspend " + sandbox.id.str() + ": " + failure->message);
}

Task<std::int64_t> ControlPlane::suspend_all(bool force) {
    if (context_.phase != Phase::ready)
        throw Error(Code::service_unavailable, "the server is starting or shutting down");
    context_.enter(Phase::closing);
    ScopeExit reopen([this] {
        if (context_.phase == Phase::closing) context_.enter(Phase::ready);
    });
    // Requests that were let in a moment ago may yet start a VM, so this goes on until a round finds none.
    for (std::int64_t count = 0;;) {
        co_await context_.database.write([](store::Sql&) {}, store::Commit::relaxed);
        co_await operations_.join(never);
        std::vector<Task<>> steps;
        for (Sandbox& sandbox : co_await context_.database.read(store::all_sandboxes)) {
            if (sandbox.resident() && steps.size() < 8) steps.push_back(put_to_rest(std::move(sandbox), force));
        }
        if (context_.phase != Phase::closing)
            throw Error(Code::service_unavailable, "the server was told to stop meanwhile");
        if (steps.empty()) {
            reopen.dismiss();
            co_return count;
        }
        count += std::ssize(steps);
        co_await all_of(std::move(steps));
    }
}

Task<> ControlPlane::drain(Deadline deadline) {
    context_.enter(Phase::draining);
    co_await pools_.drain();
    co_await operations_.join(deadline);
}

Task<std::set<VmId>> ControlPlane::detach() {
    context_.enter(Phase::detached);
    context_.worker.detach();
    co_await attempt(scheduler_.store_activity());
    std::set<VmId> wanted;
    // As a write, so that it comes after any commit that is under way.
    for (const Sandbox& sandbox : co_await context_.database.write(store::all_sandboxes, store::Commit::relaxed)) {
        if (sandbox.resident()) wanted.insert(sandbox.vm);
    }
    co_return wanted;
}

Task<Caller> ControlPlane::authenticate(std::string key) {
    std::optional<Caller> caller =
        co_await context_.database.read([&](store::Sql& sql) { return store::find_key(sql, sha256_hex(key)); });
    if (!caller) throw Error(Code::unauthorized, "the API key is not valid");
    co_return std::move(*caller);
}

std::optional<std::string> ControlPlane::unready() const {
    if (context_.phase == Phase::ready) return std::nullopt;
    return context_.phase == Phase::starting ? context_.progress : "shutting down";
}

}  // namespace berth::control
