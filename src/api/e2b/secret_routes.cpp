// Secrets. One that is made here has no hosts of its own, and goes where a sandbox's rules send it.
#include "api/e2b/routes.hpp"
#include "api/native/format/policy_format.hpp"
#include "api/native/format/requests.hpp"

namespace berth::api::e2b {
namespace {

Environment secret_metadata(const Field& field) {
    Environment metadata;
    for (const auto& [name, value] : read_metadata(field)) metadata[name] = field[name].text(1024);
    return metadata;
}

json::object secret_info(const Secret& secret) {
    return {{"secretID", secret.id.str()},
            {"name", secret.name},
            {"currentVersion", secret.version},
            {"metadata", to_json(secret.metadata)},
            {"createdAt", to_rfc3339(secret.created_at)},
            {"updatedAt", to_rfc3339(secret.updated_at)},
            {"randomizedPlaceholder", false},
            {"placeholder", "${e2b.secrets." + secret.name + "}"}};
}

/// By its id or its name. E2B's sandboxes are in the scope of the key that made them.
Task<Secret> secret_in_path(Call& call) {
    const std::string& text = call.parameter("secret");
    if (const std::optional<SecretId> id = SecretId::try_parse(text))
        co_return co_await call.control().secrets().get(call.caller(), *id);
    for (Secret& secret : (co_await call.control().secrets().list(call.caller(), text, {1000})).items) {
        if (secret.scope == call.caller().scope) co_return std::move(secret);
    }
    throw Error(Code::not_found, "there is no secret of that name");
}

Task<> create_secret(Call& call) {
    const Field body = call.body();
    if (body["randomizedPlaceholder"].boolean_or(false))
        refuse_option(body["randomizedPlaceholder"], "a rule names a secret by its name");
    Secret secret{
        .name = read_name(body["name"]), .scope = call.caller().scope, .metadata = secret_metadata(body["metadata"])};
    co_await call.reply(secret_info(co_await call.control().secrets().create(
        call.caller(), std::move(secret), read_credential(body["value"]), call.idempotency())));
}

Task<> update_secret(Call& call) {
    const Field body = call.body();
    control::SecretChange change{.value = read_credential(body["value"])};
    if (body["metadata"]) change.metadata = secret_metadata(body["metadata"]);
    const Secret secret = co_await secret_in_path(call);
    co_await call.reply(secret_info(
        co_await call.control().secrets().change(call.caller(), secret.id, std::move(change), call.idempotency())));
}

Task<> describe_secret(Call& call) { co_await call.reply(secret_info(co_await secret_in_path(call))); }

Task<> destroy_secret(Call& call) {
    const Secret secret = co_await secret_in_path(call);
    co_await call.control().secrets().remove(call.caller(), secret.id);
    co_await call.reply(nullptr);
}

Task<> list_secrets(Call& call) {
    const store::Page<Secret> page =
        co_await call.control().secrets().list(call.caller(), std::nullopt, call.page("nextToken"));
    json::array items;
    for (const Secret& secret : page.items) {
        if (secret.scope == call.caller().scope) items.push_back(secret_info(secret));
    }
    co_await reply_list(call, std::move(items), page.next);
}

}  // namespace

void add_secret_routes(Routes& routes) {
    // A placeholder is no secret, so every reply has it.
    routes.insert(routes.end(),
                  {route("POST", "/secrets", 201, create_secret)
                       .with_fields({"name", "value", "metadata", "randomizedPlaceholder"}),
                   route("GET", "/secrets", 200, list_secrets).with_query({"limit", "nextToken"}),
                   route("GET", "/secrets/{secret}", 200, describe_secret).with_query({"includePlaceholder"}),
                   route("POST", "/secrets/{secret}", 200, update_secret).with_fields({"value", "metadata"}),
                   route("DELETE", "/secrets/{secret}", 204, destroy_secret)});
}

}  // namespace berth::api::e2b
