// Secrets. No reply holds a value, and no error quotes one.
#include "api/core/call.hpp"
#include "api/native/format/policy_format.hpp"
#include "gateway/codec/message.hpp"

namespace berth::api {
namespace {

SecretId secret_in_path(const Call& call) { return SecretId::parse(call.parameter("secret_id")); }

std::vector<Destination> read_hosts(const Field& field) {
    std::vector<Destination> hosts;
    for (const Field& item : field.items()) {
        const Destination& host = hosts.emplace_back(Destination::parse(item.text(), item.path()));
        if (!host.is_name() || host.protocol)
            throw item.invalid("must be a host name or a wildcard, with or without ports");
    }
    if (hosts.empty()) throw field.invalid("must list the hosts that the secret may go to");
    return hosts;
}

std::vector<std::string> read_headers(const Field& field) {
    std::vector<std::string> headers;
    for (const Field& item : field.items()) {
        if (!gateway::is_token(headers.emplace_back(to_lower(item.text()))))
            throw item.invalid("must be a header's name");
    }
    return headers;
}

std::optional<RateLimit> read_rate_limit(const Field& field) {
    if (!field) return std::nullopt;
    return RateLimit{field["requests"].integer(), field["per"].duration()};
}

json::object secret_json(const Secret& secret) {
    json::array hosts;
    for (const Destination& host : secret.hosts) hosts.emplace_back(host.str());
    json::value limit;
    if (secret.rate_limit)
        limit =
            json::object{{"requests", secret.rate_limit->requests}, {"per", format_duration(secret.rate_limit->per)}};
    return {{"id", secret.id.str()},
            {"name", secret.name},
            {"scope", secret.scope},
            {"hosts", std::move(hosts)},
            {"headers", to_json(secret.headers)},
            {"rate_limit", std::move(limit)},
            {"version", secret.version},
            {"created_at", to_rfc3339(secret.created_at)},
            {"updated_at", to_rfc3339(secret.updated_at)}};
}

Task<> create(Call& call) {
    const Field body = call.body();
    Secret secret{.name = read_name(body["name"]),
                  .scope = call.scope(),
                  .hosts = read_hosts(body["hosts"]),
                  .headers = read_headers(body["headers"]),
                  .rate_limit = read_rate_limit(body["rate_limit"])};
    co_await call.reply(secret_json(co_await call.control().secrets().create(
        call.caller(), std::move(secret), read_credential(body["value"]), call.idempotency())));
}

Task<> change(Call& call) {
    const Field body = call.body();
    control::SecretChange change{.sets_rate_limit = body.raw().as_object().contains("rate_limit"),
                                 .rate_limit = read_rate_limit(body["rate_limit"])};
    if (body["hosts"]) change.hosts = read_hosts(body["hosts"]);
    if (body["headers"]) change.headers = read_headers(body["headers"]);
    if (body["value"] || (!change.hosts && !change.headers && !change.sets_rate_limit))
        change.value = read_credential(body["value"]);
    co_await call.reply(secret_json(co_await call.control().secrets().change(call.caller(), secret_in_path(call),
                                                                             std::move(change), call.idempotency())));
}

Task<> list(Call& call) {
    co_await call.reply_page(co_await call.control().secrets().list(call.caller(), call.query("name"), call.page()),
                             secret_json);
}

Task<> get(Call& call) {
    co_await call.reply(secret_json(co_await call.control().secrets().get(call.caller(), secret_in_path(call))));
}

Task<> remove(Call& call) {
    co_await call.control().secrets().remove(call.caller(), secret_in_path(call));
    co_await call.reply(nullptr);
}

Task<> rotate_key(Call& call) {
    co_await call.reply(json::object{{"key_id", co_await call.control().secrets().rotate_key(call.caller())}});
}

}  // namespace

void add_secret_routes(Routes& routes) {
    using namespace trait;
    constexpr Surface api = Surface::management;
    const std::string one = "/secrets/{secret_id}";
    routes.insert(routes.end(),
                  {
                      {api, "POST", "/secrets", "createSecret", "Store a secret", idempotent, "CreateSecret", 201,
                       "Secret", create},
                      {api,
                       "GET",
                       "/secrets",
                       "listSecrets",
                       "List secrets, without their values",
                       paged,
                       "",
                       200,
                       "Secret page",
                       list,
                       {"name"}},
                      {api, "GET", one, "getSecret", "Get a secret, without its value", 0, "", 200, "Secret", get},
                      {api, "PUT", one, "rotateSecret", "Change a secret's value, hosts or rate limit", idempotent,
                       "ChangeSecret", 200, "Secret", change},
                      {api, "DELETE", one, "deleteSecret", "Revoke a secret", 0, "", 204, "", remove},
                      {Surface::admin, "POST", "/master-key:rotate", "rotateMasterKey",
                       "Seal everything under a new master key, and destroy the old one", for_operators, "", 200,
                       "MasterKey", rotate_key},
                  });
}

}  // namespace berth::api
