#include "model/secret.hpp"

#include <algorithm>

#include "base/crypto.hpp"

namespace berth {

bool Secret::may_go_to(std::string_view host, std::uint16_t port) const {
    return std::ranges::any_of(hosts, [&](const Destination& allowed) {
        return name_matches(allowed.value, host) && (allowed.ports.empty() || allowed.lists(port));
    });
}

bool SecretUse::is_bound(const Item& item, const NetworkPolicy& policy) const {
    std::vector<std::string> unbound = item.headers;
    for (const CredentialRule& rule : policy.credential_rules) {
        if (rule.host != host || rule.port != port || !rule.applies_to(method, path)) continue;
        for (const HeaderBinding& binding : rule.bindings) {
            if (binding.secret == item.secret) std::erase(unbound, to_lower(binding.header));
        }
    }
    return unbound.empty() && !item.headers.empty();
}

std::optional<std::int64_t> Secret::count_use(Timestamp time) {
    if (!rate_limit) return std::nullopt;
    if (time >= window_start + rate_limit->per) {
        window_start = time;
        window_uses = 0;
    }
    // A clock that was set back must not lengthen the window.
    window_start = std::min(window_start, time);
    if (window_uses >= rate_limit->requests) return (window_start + rate_limit->per - time + 999'999) / 1'000'000;
    ++window_uses;
    return std::nullopt;
}

std::string placeholder_of(std::string_view secret_name) {
    return std::string(placeholder_prefix) + sha256_hex(secret_name).substr(0, 32);
}

}  // namespace berth
