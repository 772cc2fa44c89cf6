#include "gateway/core/granted_secrets.hpp"

#include "model/network/credentials.hpp"
#include "model/network/host_name.hpp"

namespace berth::gateway {
namespace {

/// How soon a rotation is noticed, and how long a request waits for that.
constexpr auto refresh_interval = 1s;

std::vector<std::string> literals_for(const NetworkPolicy& policy, const std::string& host) {
    std::vector<std::string> values;
    for (const CredentialRule& rule : policy.credential_rules) {
        for (const HeaderBinding& binding : rule.bindings) {
            if (rule.host == host && binding.secret.empty() && is_authentication_header(binding.header))
                std::ranges::move(credentials_in(binding.header, binding.format), std::back_inserter(values));
        }
    }
    return values;
}

}  // namespace

void GrantedSecrets::refresh(const std::shared_ptr<const Rules>& rules) {
    if (fetching_since_ || !rules->has_secrets) return;
    if (fetched_for_ == rules && (Clock::now() < stale_at_ || !worker_.connected())) return;
    fetching_since_ = Clock::now();
    tasks_.spawn("fetch the granted secrets", fetch(rules));
}

Task<> GrantedSecrets::fetch(std::shared_ptr<const Rules> rules) {
    const ScopeExit done([this] {
        fetching_since_.reset();
        stale_at_ = after(refresh_interval);
        fetched_.notify_all();
    });
    try {
        secrets_ = from_json<std::vector<GrantedSecret>>(co_await worker_.call("granted_secrets", nullptr));
        fetched_for_ = std::move(rules);
        failure_.reset();
    } catch (const Refusal& refusal) {
        failure_ = refusal;
    }
}

Task<std::vector<std::string>> GrantedSecrets::values_for(std::shared_ptr<const Rules> rules, std::string host) {
    std::vector<std::string> values = literals_for(rules->effective_policy().spec.policy, host);
    if (!rules->has_secrets) co_return values;
    const auto is_known = [&] {
        return fetched_for_ == rules ||
               (fetched_for_ && fetched_for_->effective_policy().spec == rules->effective_policy().spec);
    };
    // The answer that is under way may be for earlier rules.
    for (int round = 0; round == 0 || (round == 1 && !is_known() && !failure_); ++round) {
        refresh(rules);
        const Deadline deadline = is_known() ? fetching_since_.value_or(Deadline()) + refresh_interval : never;
        co_await fetched_.wait_until([this] { return !fetching_since_; }, deadline);
    }
    if (!is_known()) throw Refusal(failure_.value_or(Refusal(503, "unavailable", "the policy is being changed")));
    for (const GrantedSecret& secret : secrets_) {
        if (std::ranges::any_of(secret.hosts, [&](const std::string& pattern) { return name_matches(pattern, host); }))
            values.push_back(secret.value);
    }
    co_return values;
}

}  // namespace berth::gateway
