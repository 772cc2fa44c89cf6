#include "api/e2b/sandbox_views.hpp"

#include "api/e2b/format/network_format.hpp"
#include "api/e2b/traffic.hpp"

namespace berth::api::e2b {
namespace {

constexpr std::int64_t century_seconds = 3'153'600'000;

json::object identity_json(const Call& call, const Sandbox& sandbox) {
    const std::string name = canonical_template_name(TemplateRef::parse(sandbox.spec.template_ref).name);
    return {
        {"sandboxID", call.caller().role >= Role::member ? public_id(call.control(), sandbox) : compact_id(sandbox.id)},
        {"templateID", name},
        {"alias", name},
        {"clientID", "berth"},
        {"envdVersion", envd_version},
        {"cpuCount", sandbox.shape.vcpu},
        {"memoryMB", sandbox.shape.memory_mib}};
}

Timestamp end_of(const Sandbox& sandbox) {
    const std::optional<Lifetime>& lifetime = sandbox.spec.lifetime;
    if (!is_running(sandbox))
        return lifetime && lifetime->resting_since != 0 ? lifetime->resting_since : sandbox.updated_at;
    if (lifetime)
        return sandbox.state == State::running || sandbox.awaits_use ? lifetime->ends_at : now() + lifetime->term;
    return sandbox.expires_at().value_or(sandbox.created_at + std::chrono::seconds(century_seconds));
}

}  // namespace

json::object connection_json(const Call& call, const Sandbox& sandbox, const store::TokenGrant& grant) {
    json::object view = identity_json(call, sandbox);
    view.insert({{"envdAccessToken", access_token(call.control(), grant)},
                 {"trafficAccessToken", traffic_token(call.control(), grant)},
                 {"domain", domain_for(call)}});
    return view;
}

json::object listed_json(const Call& call, const Sandbox& sandbox,
                         const std::map<VolumeId, std::string>& volume_names) {
    json::object metadata;
    for (const auto& [name, value] : sandbox.spec.metadata)
        metadata[name] = value.is_string() ? value : json::value(to_text(value));
    json::array mounts;
    for (const VolumeMount& mount : sandbox.spec.mounts) {
        if (volume_names.contains(mount.volume))
            mounts.push_back(json::object{{"name", volume_names.at(mount.volume)}, {"path", mount.path}});
    }
    json::object view = identity_json(call, sandbox);
    view.insert({{"startedAt", to_rfc3339(sandbox.created_at)},
                 {"endAt", to_rfc3339(end_of(sandbox))},
                 {"diskSizeMB", sandbox.shape.disk_mib},
                 {"state", is_running(sandbox) ? "running" : "paused"},
                 {"pausedRetentionSeconds", nullptr},
                 {"expiresAt", nullptr}});
    view["metadata"] = std::move(metadata);
    view["volumeMounts"] = std::move(mounts);
    if (const std::optional<Millis> retention = sandbox.spec.lifetime.value_or(Lifetime()).retention) {
        view["pausedRetentionSeconds"] = retention->count() / 1000;
        if (!is_running(sandbox)) view["expiresAt"] = to_rfc3339(end_of(sandbox) + *retention);
    }
    return view;
}

Task<json::object> detail_json(const Call& call, const Sandbox& sandbox,
                               const std::map<VolumeId, std::string>& volume_names) {
    const SandboxSpec& spec = sandbox.spec;
    const NetworkPolicy& policy = spec.network.policy;
    json::object view = listed_json(call, sandbox, volume_names);
    if (call.caller().role >= Role::member) {
        const store::TokenGrant grant = co_await call.control().tokens().issue(call.caller(), sandbox.id);
        view["envdAccessToken"] = access_token(call.control(), grant);
    }
    view["domain"] = domain_for(call);
    view["allowInternetAccess"] = policy.default_allow || !policy.allow.empty() || !spec.network.profiles.empty();
    view["network"] = network_json(spec, call.caller().role >= Role::member);
    view["lifecycle"] =
        json::object{{"autoResume", spec.idle.wakes_on(Activity::access)},
                     {"onTimeout", spec.lifetime && spec.lifetime->action == Action::remove ? "kill" : "pause"}};
    if (is_paused(sandbox)) {
        const bool has_memory =
            sandbox.displayed() != State::stopping && (sandbox.resident() || sandbox.state == State::suspended);
        view["pauseMode"] = has_memory ? "full" : "filesystem";
    }
    co_return view;
}

Task<Sandbox> sandbox_in_path(Call& call) {
    Sandbox sandbox = co_await call.control().sandboxes().get(call.caller(), call.sandbox());
    if (sandbox.displayed() == State::deleting) throw Error(Code::not_found, "the sandbox is being killed");
    co_return sandbox;
}

std::optional<Millis> read_term(const Field& field) {
    return field.optional_integer(0, century_seconds).transform([](std::int64_t seconds) {
        return Millis(1000 * seconds);
    });
}

std::optional<Millis> read_retention(const Field& field) {
    if (field) field.integer(1, century_seconds);
    return read_term(field);
}

Resources read_size(const Field& body) {
    return {body["cpuCount"].optional_integer(1, 1024), body["memoryMB"].optional_integer(1, gib)};
}

}  // namespace berth::api::e2b
