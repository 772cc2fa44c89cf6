// The policy function: whether a flow may leave a sandbox, and how. The gateway, the worker and `berth policy check`
// all ask this one, and it sends nothing.
//
// The order is: the perimeter, denies, allows, the default.
#pragma once

#include <span>

#include "model/network/secret.hpp"

namespace berth {

/// What no operator can open.
std::span<const char* const> reserved_ranges();

/// What an operator can.
std::span<const char* const> private_ranges();

/// What a flow turned out to carry. `raw` is TCP that is neither HTTP/1 nor TLS.
BERTH_ENUM(Traffic, http, tls, raw, udp)

struct Flow {
    Traffic traffic = Traffic::tls;
    std::string name;  ///< From the SNI, the `Host` header, or a DNS answer of the gateway's own. May be empty.
    std::optional<Address> address;  ///< Where the guest sent it.
    std::uint16_t port = 0;
    bool offers_http = false;  ///< In its ALPN.
    bool hides_name = false;   ///< With an encrypted ClientHello.
};

struct Decision {
    bool allowed = false;
    std::string rule;
    std::string reason;
    bool by_name = false;    ///< It goes to an address that the gateway resolves, whichever one the guest chose.
    bool inspected = false;  ///< Each request in it is read and judged.
    bool by_default = false;
};

class EgressRules {
public:
    EgressRules(EffectivePolicy effective, const Perimeter& perimeter);
    EgressRules(const EgressRules&) = delete;
    EgressRules& operator=(const EgressRules&) = delete;

    const EffectivePolicy& effective_policy() const { return effective_; }

    Decision decide(const Flow& flow) const;

    /// Why `flow` may not go to `address`, even if its name is allowed.
    std::optional<Decision> barrier(const Address& address, const Flow& flow) const;

    /// Whether `name` may be resolved, which is also whether a certificate may be made for it.
    Decision decide_lookup(const std::string& name) const;

    /// Why nothing at all may go to `address`.
    std::optional<Decision> beyond_perimeter(const Address& address) const;

    /// Whether a rule names port 53 of this address, so that its DNS traffic is not the gateway's to answer.
    bool relays_dns(const Address& address, Traffic traffic) const;

    /// Whether HTTP or TLS to this address and port could be allowed, under some name.
    bool may_serve(const Address& address, std::uint16_t port) const;

    /// The names that a raw TCP rule gives in full for `port`.
    std::vector<std::string> raw_names(std::uint16_t port) const;

    /// What the policy does not allow of a request for secrets, if anything. It sets each item's `bindings`.
    std::optional<std::string> vet(SecretUse& use) const;

private:
    struct Rule {
        const Destination* destination;
        std::optional<Cidr> range;
        std::string label;

        bool covers(const Flow& flow) const;
        bool allows(const Flow& flow) const;
    };

    static void add(std::vector<Rule>& rules, const std::vector<Destination>& destinations, const std::string& list);
    const Rule* best_allow(const Flow& flow) const;
    const Rule* name_deny_on(const Flow& flow) const;
    Decision decide_tls(const Flow& flow, Decision decision) const;
    Decision unlisted(const Flow& flow) const;

    EffectivePolicy effective_;
    std::vector<Rule> allow_;
    std::vector<Rule> deny_;
    std::vector<Rule> exempt_;
    std::vector<Cidr> opened_;
    std::vector<Cidr> closed_;
    std::vector<Cidr> host_;
    std::uint16_t api_port_;
    bool proxied_;
};

}  // namespace berth
