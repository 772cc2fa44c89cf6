#include "control/control_plane.hpp"

#include "control/lifecycle/down.hpp"

namespace berth::control {

ControlPlane::ControlPlane(const Executor& executor, store::Database& database, Capabilities capabilities,
                           Options options)
    : options_(std::move(options)),
      tasks_(executor),
      context_{clock_of(executor), ids_of(executor), database, changes_, tasks_, phase_, capabilities} {
    database.on_commit(std::bind_front(&ControlPlane::announce, this));
}

ControlPlane::~ControlPlane() { context_.database.on_commit(nullptr); }

void ControlPlane::announce(const store::Written& written) {
    for (const std::string& topic : written.topics) changes_.notify(topic);
    for (const SandboxId& id : written.queued) operations_.kick(id);
    if (written.due_at) scheduler_.note_due(*written.due_at);
}

Task<> ControlPlane::open(AdminKeySource admin_key) {
    default_org_ = co_await tenants_.open(std::move(admin_key));
    co_await secrets_.open(default_org_);
    snapshots_.open([this](std::string_view purpose) { return secrets_.token_for(purpose); });
}

Task<> ControlPlane::start() {
    co_await pools_.start(default_org_, options_.warm_pool);
    co_await operations_.kick_all();
    if (phase_.get() != Phase::starting) co_return;
    phase_.enter(Phase::ready);
    activity_.start();
    scheduler_.start();
    egress_.start();
    builds_.start();
    sweeper_.start();
}

Task<> ControlPlane::take_over() {
    scheduler_.note_due(context_.clock.now());
    co_await operations_.kick_all();
    co_await builds_.fail_abandoned();
}

Task<std::int64_t> ControlPlane::suspend_all(bool force) {
    return control::suspend_all(context_, operations_, force, options_.suspends_at_once);
}

Task<> ControlPlane::drain(Deadline deadline) {
    phase_.enter(Phase::draining);
    co_await pools_.drain();
    co_await operations_.await_idle(deadline);
    co_await secret_uses_.await_idle(deadline);
}

Task<> ControlPlane::stop(Deadline deadline) {
    phase_.enter(Phase::stopped);
    co_await attempt(activity_.flush());
    co_await tracer_.flush(std::min(deadline, context_.clock.after(2s)));
    workers_.close();
    co_await tasks_.stop(deadline);
}

Task<std::string> ControlPlane::metrics_text(Caller caller) {
    if (caller.org != default_org_ || caller.scope != "/")
        throw Error(Code::forbidden, "the metrics need a key of the organization default, with the scope /");
    Census census{co_await context_.database.read(store::sandboxes_by_state)};
    census.waiting = static_cast<std::int64_t>(capacity_.size());
    census.nodes = co_await fleet_.nodes();
    for (const NodeStatus& status : census.nodes) {
        const auto node = fleet_.known().find(status.node.id);
        if (status.state == "ready" && node != fleet_.known().end())
            census.pooled_mib += node->second->status.spare_mib;
    }
    for (const auto& [pool, counts] : pools_.counts()) {
        census.pooled.ready += counts.ready;
        census.pooled.warming += counts.warming;
    }
    co_return metrics_.text(std::move(census));
}

std::optional<std::string> ControlPlane::unready() const {
    if (phase_.get() == Phase::ready) return std::nullopt;
    return phase_.get() == Phase::starting ? phase_.progress : "shutting down";
}

}  // namespace berth::control
