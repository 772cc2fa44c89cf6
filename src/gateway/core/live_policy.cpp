#include "gateway/core/live_policy.hpp"

namespace berth::gateway {

std::optional<Decision> LivePolicy::objection(const Permit& permit) const {
    Decision current = rules_->decide(permit.flow);
    if (!current.allowed) return current;
    if ((current.inspected && !permit.decision.inspected) || (current.by_name && !permit.decision.by_name))
        return Decision{false, current.rule, "the policy has changed, and takes a new connection to check"};
    return rules_->barrier(permit.peer, permit.flow);
}

void LivePolicy::replace(std::shared_ptr<const Rules> rules) {
    rules_ = std::move(rules);
    for (Permit& permit : permits_) {
        const std::optional<Decision> refusal = permit.revoke ? objection(permit) : std::nullopt;
        if (refusal) std::exchange(permit.revoke, nullptr)(*refusal);
    }
    for (const auto& watcher : watchers_) watcher(*rules_);
}

ScopeExit LivePolicy::watch(std::function<void(const Rules&)> handler) {
    return ScopeExit(
        [this, position = watchers_.insert(watchers_.end(), std::move(handler))] { watchers_.erase(position); });
}

ScopeExit LivePolicy::permit(const Flow& flow, const Decision& decision, const Address& peer,
                             std::function<void(const Decision&)> revoke) {
    Permit permit{flow, decision, peer, std::move(revoke)};
    if (const std::optional<Decision> refusal = objection(permit)) throw refusal_of(*refusal);
    return ScopeExit(
        [this, position = permits_.insert(permits_.end(), std::move(permit))] { permits_.erase(position); });
}

}  // namespace berth::gateway
