// Puts secrets into a request's headers: those that a credential rule binds, and those whose placeholder it carries.
#pragma once

#include "gateway/codec/message.hpp"
#include "model/network/egress_rules.hpp"
#include "model/network/secret.hpp"

namespace berth::gateway {

/// The name of the secret behind each placeholder.
using Placeholders = std::map<std::string, std::string>;
Placeholders placeholders_of(const NetworkSpec& spec);

/// It refers to the spec and the placeholders that it was made from.
class Injection {
public:
    /// `decrypted` says that the request is inspected TLS, which nothing else is given a secret for. Throws a Refusal
    /// if the request carries a placeholder that cannot be swapped, since that would only fail later and less clearly.
    Injection(const Head& request, const Flow& flow, bool decrypted, const NetworkSpec& spec,
              const Placeholders& placeholders);

    /// No items if the request takes no secret.
    const SecretUse& use() const { return use_; }

    bool changes_request() const { return !use_.items.empty() || !bindings_.empty(); }

    /// `values` are those of `use`'s items.
    void apply(Head& request, const std::vector<std::string>& values) const;

    /// So that a trailer cannot stand in for a bound header.
    void drop_bound(Fields& fields) const;

private:
    void need(const std::string& secret, const std::string& rule, std::string_view header);
    void find_placeholders(const Field& field);
    const std::string& value_of(const std::string& secret, const std::vector<std::string>& values) const;
    std::string with_values(std::string text, const std::vector<std::string>& values) const;
    bool is_bound(std::string_view header) const;

    const Placeholders& placeholders_;
    std::vector<const HeaderBinding*> bindings_;
    SecretUse use_;
    bool swaps_ = false;
};

}  // namespace berth::gateway
