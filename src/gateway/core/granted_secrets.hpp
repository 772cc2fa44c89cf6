// The credentials of a sandbox. A host may have stored one before this gateway started, so they are redacted from the
// first response on, whether or not this gateway has sent them.
#pragma once

#include "gateway/core/live_policy.hpp"
#include "gateway/core/worker_link.hpp"

namespace berth::gateway {

class GrantedSecrets {
public:
    GrantedSecrets(TaskGroup& tasks, WorkerLink& worker) : tasks_(tasks), worker_(worker) {}

    /// Asks the worker in the background, if the rules name a secret and the last answer is old or for other rules.
    void refresh(const std::shared_ptr<const Rules>& rules);

    /// Those that `host` may have. While the worker is away its last answer serves; without one, this throws a Refusal.
    Task<std::vector<std::string>> values_for(std::shared_ptr<const Rules> rules, std::string host);

private:
    Task<> fetch(std::shared_ptr<const Rules> rules);

    TaskGroup& tasks_;
    WorkerLink& worker_;
    std::vector<GrantedSecret> secrets_;
    std::shared_ptr<const Rules> fetched_for_;
    Deadline stale_at_;
    std::optional<Deadline> fetching_since_;
    std::optional<Refusal> failure_;
    Signal fetched_;
};

}  // namespace berth::gateway
