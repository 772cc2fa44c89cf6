// A sandbox's network policy, the check of a decision, and the operator's profiles.
#include "api/core/call.hpp"
#include "api/native/format/policy_format.hpp"
#include "api/native/format/requests.hpp"
#include "api/native/format/views.hpp"
#include "gateway/codec/judging.hpp"
#include "gateway/codec/rewriting.hpp"

namespace berth::api {
namespace {

Task<> get_policy(Call& call) {
    const EffectivePolicy effective = co_await call.control().egress().effective_policy(call.caller(), call.sandbox());
    const NetworkPolicy merged = call.query_flag("own", false) ? effective.spec.policy : effective.merged();
    call.add_header("ETag", "\"" + std::to_string(effective.spec.revision) + "\"");
    co_await call.reply(policy_json(merged, call.caller().role >= Role::member));
}

Task<> suggest(Call& call) {
    const Suggestion suggestion = co_await call.control().egress().suggest(call.caller(), call.sandbox());
    co_await call.reply(json::object{{"policy", policy_json(suggestion.policy, call.caller().role >= Role::member)},
                                     {"notes", to_json(suggestion.notes)}});
}

/// Takes the scheme, the host and the port off the front of a URL, or of `HOST[:PORT]`, and leaves its target.
Flow read_flow(const Field& field, std::string& path) {
    path = trim(field.text());
    const std::size_t mark = path.find("://");
    const std::string scheme = mark == std::string::npos ? "" : to_lower(path.substr(0, mark));
    const std::size_t end = std::min(path.find_first_of("/?#", scheme.empty() ? 0 : mark + 3), path.size());
    const Destination host = Destination::parse(path.substr(0, end), field.path());
    path.erase(0, end);
    path = (path.starts_with('/') ? "" : "/") + path.substr(0, path.find('#'));
    if (host.kind == DestinationKind::wildcard_domain || host.is_request_rule() || host.ports.size() > 1 ||
        (host.protocol && host.ports.empty()))
        throw field.invalid("must be one host and port, such as https://example.com/path or tcp://example.com:22");

    Flow flow{.name = host.is_name() ? host.value : "",
              .address = Address::parse(host.value),
              .port = host.ports.empty() ? std::uint16_t{443} : host.ports[0],
              .offers_http = true};
    if (scheme == "http" || (scheme.empty() && flow.port == 80)) flow.traffic = Traffic::http;
    if (host.protocol) flow.traffic = host.protocol == Transport::udp ? Traffic::udp : Traffic::raw;
    return flow;
}

Task<EffectivePolicy> policy_in_question(Call& call) {
    const Field body = call.body();
    const NetworkPatch network = read_new_network(body);
    if (body["sandbox_id"] && (network.policy || network.profiles))
        throw body["sandbox_id"].invalid("cannot be combined with a policy or profiles");

    control::Egress& egress = call.control().egress();
    co_return co_await (body["sandbox_id"]
                            ? egress.effective_policy(call.caller(), SandboxId::parse(body["sandbox_id"].text()))
                            : egress.preview(call.caller(), read_sandbox_spec(body, call.scope()), network));
}

Task<> check_rule(Call& call) {
    const Field body = call.body();
    for (const char* name : {"url", "method", "address"}) {
        if (body[name]) throw body[name].invalid("cannot be combined with rule");
    }
    const Destination allow = Destination::parse(body["rule"].text(), "rule");
    const std::vector<Decision> found = call.control().egress().obstacles(co_await policy_in_question(call), allow);
    json::array obstacles;
    for (const Decision& one : found) obstacles.push_back(json::object{{"rule", one.rule}, {"reason", one.reason}});
    co_await call.reply(json::object{{"allowed", found.empty()},
                                     {"rule", found.empty() ? "allow " + allow.str() : found[0].rule},
                                     {"reason", unless_empty(found.empty() ? "" : found[0].reason)},
                                     {"inspected", false},
                                     {"credential_rules", json::array()},
                                     {"obstacles", std::move(obstacles)}});
}

Task<> check(Call& call) {
    const Field body = call.body();
    if (body["rule"]) co_return co_await check_rule(call);
    std::string path;
    Flow flow = read_flow(body["url"], path);
    if (const Field address = body["address"])
        flow.address = Address::parse(Destination::make(DestinationKind::ip, address.text(), "address").value);
    const EffectivePolicy effective = co_await policy_in_question(call);
    const gateway::Head request{.method = to_upper(body["method"].optional_text().value_or("GET")), .target = path};
    const EgressRules policy = call.control().egress().rules_of(effective);
    const Decision decision = gateway::judge_request(policy, flow, policy.decide(flow), request);
    json::array rules;
    for (const CredentialRule& rule : effective.spec.policy.credential_rules) {
        if (decision.inspected && flow.traffic == Traffic::tls && rule.host == flow.name && rule.port == flow.port &&
            rule.applies_to(request.method, gateway::path_of(request))) {
            rules.emplace_back(rule.id);
        }
    }
    co_await call.reply(json::object{{"allowed", decision.allowed},
                                     {"rule", decision.rule},
                                     {"reason", unless_empty(decision.reason)},
                                     {"inspected", decision.inspected},
                                     {"credential_rules", std::move(rules)}});
}

Task<> get_root(Call& call) {
    co_await call.reply_text(200, "application/x-pem-file", call.control().secrets().root_certificate());
}

json::object profile_json(const EgressProfile& profile) {
    return {{"name", profile.name},
            {"allow", destinations_json(profile.allow)},
            {"tls_interception_exemptions", destinations_json(profile.exemptions)}};
}

Task<> list_profiles(Call& call) {
    json::array profiles;
    for (const EgressProfile& profile : co_await call.control().egress().profiles(call.caller()))
        profiles.push_back(profile_json(profile));
    co_await call.reply(std::move(profiles));
}

Task<> put_profile(Call& call) {
    const Field body = call.body();
    const json::value name(call.parameter("name"));
    const EgressProfile profile{read_name({&name, "name"}), read_allows(body["allow"]),
                                read_exemptions(body["tls_interception_exemptions"])};
    check_request_rules({.allow = profile.allow, .exemptions = profile.exemptions}, body);
    co_await call.control().egress().set_profile(call.caller(), profile.name, profile,
                                                 call.query_flag("if_absent", false));
    co_await call.reply(profile_json(profile));
}

Task<> remove_profile(Call& call) {
    co_await call.control().egress().set_profile(call.caller(), call.parameter("name"), std::nullopt);
    co_await call.reply(nullptr);
}

}  // namespace

void add_policy_routes(Routes& routes) {
    using enum Surface;
    const std::string profile = "/egress-profiles/{name}";
    routes.insert(
        routes.end(),
        {
            {management,
             "GET",
             "/sandboxes/{sandbox_id}/network-policy",
             "getNetworkPolicy",
             "Get a sandbox's policy, with its profiles' rules unless `own`",
             0,
             "",
             200,
             "NetworkPolicy",
             get_policy,
             {"own"}},
            {management, "GET", "/sandboxes/{sandbox_id}/network-policy/suggestion", "suggestNetworkPolicy",
             "Get the narrowest policy that covers what a sandbox did or was denied", 0, "", 200, "PolicySuggestion",
             suggest},
            {management, "POST", "/network-policy:check", "checkNetworkPolicy",
             "Explain a decision, without sending anything", trait::for_readers, "PolicyCheck", 200, "PolicyDecision",
             check},
            {management, "GET", "/ca.pem", "getRootCertificate", "Get the root certificate that guests trust", 0, "",
             200, "application/x-pem-file", get_root},
            {admin, "GET", "/egress-profiles", "listEgressProfiles", "List the egress profiles", 0, "", 200,
             "EgressProfile[]", list_profiles},
            Route{admin, "PUT", profile, "putEgressProfile", "Set an egress profile, for running sandboxes too", 0,
                  "EgressProfile", 200, "EgressProfile", put_profile}
                .with_query({"if_absent"}),
            {admin, "DELETE", profile, "deleteEgressProfile", "Delete an egress profile", 0, "", 204, "",
             remove_profile},
        });
}

}  // namespace berth::api
