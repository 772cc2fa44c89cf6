// The commands for network policies, egress profiles and the audit log.
#include <thread>

#include "cli/client/api_client.hpp"
#include "cli/commands/request_bodies.hpp"
#include "cli/terminal/output.hpp"

namespace berth::cli {
namespace {

constexpr const char* profiles_path = "/admin/api/v1/egress-profiles";

std::string template_path(const std::string& name) { return "/admin/api/v1/templates/" + percent_encode(name); }

std::string audit_line(const json::value& record) {
    const auto part = [&](const char* key, const std::string& before, const std::string& after = "") {
        return record.at(key).is_null() ? "" : before + cell(record.at(key)) + after;
    };
    const std::string sandbox = part("sandbox_id", "");
    return printable(cell(record.at("time")).substr(0, 19) + "Z " +
                         (sandbox.empty() ? "-" : sandbox.substr(sandbox.size() - 12)) + part("kind", " ") +
                         (record.at("count") == 1 ? "" : part("count", " x")) + part("actor", " by ") +
                         part("protocol", " ") + part("method", " ") + part("host", " ") + part("port", ":") +
                         part("path", "") + part("secret", " secret=") + part("rule", " [", "]") + part("reason", " "),
                     4000);
}

void print_record(const Invocation& call, const json::value& record) {
    print_line(call.json ? to_text(record) : audit_line(record));
}

[[noreturn]] void follow_audit(const Invocation& call, ApiClient& client, const std::string& path, std::int64_t last) {
    // It rides out a restart of the server.
    for (Deadline give_up_at = after(1min);; std::this_thread::sleep_for(500ms)) {
        const Deadline began = Clock::now();
        try {
            client.stream(path, {{"Accept", "text/event-stream"}, {"Last-Event-ID", std::to_string(last)}},
                          [&](const http::Event& event) {
                              last = event.id.value_or(last);
                              print_record(call, parse_json(event.data));
                          });
        } catch (const Error& error) {
            if (Clock::now() > began + 5s) give_up_at = after(1min);
            if (error.code() != Code::service_unavailable || Clock::now() > give_up_at) throw;
            continue;
        }
        give_up_at = after(1min);
    }
}

}  // namespace

int check_policy(const Invocation& call, const PolicyQuestion& question, const SandboxOptions& options) {
    json::object body = network_body(options.network);
    ApiClient client(Endpoint::of(call.config));
    body.insert({{"url", question.url},
                 {"method", to_json(question.method)},
                 {"address", to_json(question.address)},
                 {"template", to_json(options.template_ref)}});
    if (question.sandbox) body["sandbox_id"] = client.sandbox_id(*question.sandbox);
    const json::value decision = client.call("POST", "/v1/network-policy:check", body);
    const bool allowed = decision.at("allowed").as_bool();
    if (call.json) {
        print_json(decision);
    } else {
        print_line(std::string(allowed ? "allowed" : "denied") +
                   " by the rule: " + printable(cell(decision.at("rule")), 1000));
        if (!decision.at("reason").is_null()) print_line(printable(cell(decision.at("reason")), 1000));
        if (allowed)
            print_line(decision.at("inspected").as_bool() ? "each request is checked"
                                                          : "bytes are relayed unread, and get no secret");
        for (const json::value& rule : decision.at("credential_rules").as_array())
            print_line("the credential rule " + printable(cell(rule)) + " applies");
    }
    return allowed ? 0 : 3;
}

int show_policy(const Invocation& call, const std::string& sandbox) {
    ApiClient client(Endpoint::of(call.config));
    print_json(client.call("GET", client.sandbox_path(sandbox) + "/network-policy"));
    return 0;
}

int suggest_policy(const Invocation& call, const std::string& sandbox) {
    ApiClient client(Endpoint::of(call.config));
    const json::value suggestion = client.call("GET", client.sandbox_path(sandbox) + "/network-policy/suggestion");
    print_json(suggestion.at("policy"));
    for (const json::value& remark : suggestion.at("notes").as_array()) note(printable(cell(remark), 1000));
    return 0;
}

int set_policy(const Invocation& call, const std::string& sandbox, const NetworkOptions& options) {
    json::object body = network_body(options);
    json::value& policy = body["network_policy"];
    policy = json::object{{"mode", policy.is_null() ? "inherit_template_default" : "set"}, {"policy", policy}};
    body.insert({{"egress_profiles", json::array()}, {"secrets", json::object()}});
    ApiClient client(Endpoint::of(call.config));
    const json::object accepted = client.perform("PATCH", client.sandbox_path(sandbox), body);
    if (call.json) print_json(accepted.at("operation"));
    return 0;
}

int default_policy(const Invocation& call, const std::string& template_name, const NetworkOptions& options,
                   bool clear) {
    json::object body = network_body(options);
    if (clear) body["clear_network_policy"] = true;
    ApiClient client(Endpoint::of(call.config));
    const std::string path = template_path(template_name);
    const json::value found = body.empty() ? client.call("GET", path) : client.call("PATCH", path, body);
    print_json(found.at("network_policy"));
    if (found.at("has_network_policy") == false)
        note("the template has no policy of its own, so a sandbox that is made through E2B's API gets the internet");
    return 0;
}

int list_profiles(const Invocation& call) {
    return print_items(call.json, ApiClient(Endpoint::of(call.config)).call("GET", profiles_path).as_array(),
                       {{"NAME", "/name"}, {"ALLOW", "/allow"}, {"EXEMPT", "/tls_interception_exemptions"}});
}

int set_profile(const Invocation& call, const std::string& name, const NetworkOptions& options) {
    const json::object body{{"allow", destinations_body(options.allow, "--allow")},
                            {"tls_interception_exemptions", destinations_body(options.exempt, "--exempt")}};
    const json::value profile =
        ApiClient(Endpoint::of(call.config)).call("PUT", profiles_path + ("/" + percent_encode(name)), body);
    if (call.json) print_json(profile);
    return 0;
}

int remove_profile(const Invocation& call, const std::string& name) {
    ApiClient(Endpoint::of(call.config)).call("DELETE", profiles_path + ("/" + percent_encode(name)));
    return 0;
}

int audit(const Invocation& call, const AuditOptions& options) {
    ApiClient client(Endpoint::of(call.config));
    std::string path = "/v1/audit?kind=" + percent_encode(join(options.kinds, ",")) +
                       "&since=" + percent_encode(options.since.value_or(""));
    if (options.host) path += "&host=" + percent_encode(*options.host);
    if (options.sandbox) path += "&sandbox_id=" + client.sandbox_id(*options.sandbox);

    json::array records = client.list(path, options.limit);
    std::ranges::reverse(records);
    if (call.json && !options.follow) {
        print_json(records);
        return 0;
    }
    for (const json::value& record : records) print_record(call, record);
    if (options.follow)
        follow_audit(call, client, path, records.empty() ? 0 : records.back().at("sequence").as_int64());
    return 0;
}

}  // namespace berth::cli
