#include "cluster/member/member.hpp"

#include "base/log.hpp"
#include "base/version.hpp"

namespace berth::cluster {
namespace {

constexpr auto gateway_call_time = 15s;

}  // namespace

Member::Member(const Executor& executor, Threads& threads, worker::HostWorker& worker, Credentials credentials,
               MemberOptions options)
    : worker_(worker),
      credentials_(std::move(credentials)),
      name_(std::move(options.name)),
      tasks_(executor),
      steward_(executor, worker, options.steward),
      links_(executor, threads, steward_, credentials_, std::move(options.seeds)) {
    worker_.use_services(*this);
    worker_.lease_until({});
    steward_.on_status = [this] { links_.publish("status", to_json(steward_.status())); };
    steward_.on_trouble = [this] { links_.notify_all("trouble"); };
}

Task<> Member::start() {
    co_await steward_.adopt();
    links_.follow_roster();
    // Before the worker is prepared, which can take longer than a lease.
    tasks_.spawn("renew the lease", keep_renewing());
    tasks_.spawn("keep the lease", keep_lease());
    tasks_.spawn("keep house", keep_house());
    worker::NodeInfo node = co_await worker_.prepare([this](std::string step) {
        log::info(step);
        progress_ = std::move(step);
    });
    log::info("ready: " + node.placement.runtime + ", " + node.placement.accelerator);
    steward_.set_node(std::move(node));
    progress_.clear();
    renewal_due_.notify_all();
}

std::optional<std::string> Member::unready() const {
    if (leaving_) return "shutting down";
    if (!progress_.empty()) return progress_;
    if (steward_.epoch() != 0) return std::nullopt;
    return "it has no lease: " + (links_.complaint().empty() ? refusal_ : links_.complaint());
}

void Member::fence(const std::string& why) {
    if (steward_.epoch() == 0) return;
    log::warn(why + ", so every VM is cut off and paused");
    worker_.lease_until({});
    steward_.fence();
    links_.close_streams();
}

Task<> Member::keep_lease() {
    while (!detached_) {
        if (Clock::now() >= holds_until_) fence("the lease has expired");
        co_await renewed_.wait(steward_.epoch() == 0 ? never : holds_until_);
    }
}

Task<> Member::renew() {
    const Release base = steward_.status().node.value_or(worker::NodeInfo()).base;
    const std::int64_t own = steward_.epoch();
    RenewRequest request{heard_epoch_, std::nullopt, leaving_, name_, version, base.digest, base.created_at};
    if (own == 0) request.holdings = co_await steward_.holdings();
    const std::vector<std::shared_ptr<Wire>> wires = links_.wires();
    if (wires.empty()) throw unreachable("no replica is connected");
    const Deadline asked_at = Clock::now();
    // A replica that is slow must not use up the lease, while another could renew it.
    const Millis patience = request.holdings ? lease_ : 2 * renewal_interval(lease_);
    auto reply = from_json<RenewReply>((co_await wires[0]->call("renew", {to_json(request)}, after(patience))).body);
    lease_ = reply.lease;
    vacated_ = reply.vacated;
    steward_.set_roster(std::move(reply.roster));
    links_.follow_roster();
    heard_epoch_ = reply.epoch;
    if (!reply.granted) fence("the cluster has given this worker up");
    const Deadline until = asked_at + holding_time(lease_);
    if (detached_ || !reply.granted || own != steward_.epoch() || Clock::now() >= until) co_return;
    holds_until_ = until;
    worker_.lease_until(holds_until_);
    if (request.holdings) {
        log::info("this worker is node " + credentials_.joined.node + ", in epoch " + std::to_string(reply.epoch));
        steward_.begin(reply.epoch, *request.holdings, reply.orders);
    }
    renewed_.notify_all();
}

Task<> Member::keep_renewing() {
    while (co_await links_.wait_for_one(never) && !detached_) {
        const Deadline next = after(renewal_interval(lease_));
        const std::int64_t heard = heard_epoch_;
        const std::optional<Error> error = co_await attempt(renew());
        if (heard != heard_epoch_ && steward_.epoch() == 0) continue;
        const std::string refusal = error ? error->what() : "";
        if (std::exchange(refusal_, refusal).empty() && error) log::warn("the lease was not renewed: " + refusal);
        co_await renewal_due_.wait(error || steward_.epoch() == 0 ? after(renewal_interval(lease_) / 4) : next);
    }
}

Task<> Member::keep_house() {
    while (!detached_) {
        steward_.on_status();
        co_await logged(steward_.cache().trim());
        links_.publish("cache", to_json(steward_.cache().recent()));
        co_await sleep_for(1s);
    }
}

Task<bool> Member::leave(Deadline deadline) {
    leaving_ = true;
    renewal_due_.notify_all();
    // Without a lease no replica will say so, but then only a VM in memory is worth the wait.
    const auto is_done = [this] {
        return steward_.jobs().empty() && (vacated_ || (steward_.epoch() == 0 && steward_.residents().empty()));
    };
    while (!is_done() && Clock::now() < deadline) co_await renewed_.wait(std::min(deadline, after(1s)));
    co_return is_done();
}

Task<std::set<VmId>> Member::detach() {
    detached_ = true;
    // So that no replica takes the end of a VM's channel for its death.
    links_.hang_up();
    worker_.detach();
    std::set<VmId> wanted = steward_.residents();
    for (const VmId& vm : (co_await worker_.inventory()).alive) wanted.insert(vm);
    co_return wanted;
}

/// Only the replica that runs a build or an operation knows of a sandbox that has no row here yet.
Task<json::value> Member::ask_any(std::string call, json::value arguments) {
    const Deadline deadline = after(gateway_call_time);
    const ScopeExit turn = co_await gateway_calls_.acquire();
    Error failure = unreachable("no replica has answered");
    for (const std::shared_ptr<Wire>& wire : links_.wires()) {
        if (Clock::now() > deadline) break;
        try {
            co_return (co_await wire->call(call, {arguments}, deadline)).body;
        } catch (const Error& error) {
            if (failure.detail("reason") == "node_unreachable") failure = error;
        }
    }
    throw Error(failure);
}

Task<std::string> Member::sign_intermediate(std::string public_key, Timestamp expires_at) {
    co_return from_json<std::string>(co_await ask_any("sign_intermediate", list_of(public_key, expires_at)));
}

Task<SecretValues> Member::use_secrets(Subject subject, SecretUse use, bool flood) {
    co_return from_json<SecretValues>(
        co_await ask_any("use_secrets", to_json(SecretsRequest{subject.sandbox, std::move(use), flood})));
}

Task<std::vector<GrantedSecret>> Member::granted_secrets(Grant grant) {
    co_return from_json<std::vector<GrantedSecret>>(co_await ask_any("granted_secrets", to_json(grant.sandbox)));
}

Task<> Member::record(Subject subject, std::vector<AuditRecord> records) {
    // A VM that has been cut off belongs to no sandbox.
    if (!subject.sandbox.empty())
        co_await ask_any("record", to_json(RecordRequest{subject.sandbox, std::move(records)}));
}

}  // namespace berth::cluster
