// Creating, finding and killing sandboxes.
#include "api/e2b/format/network_format.hpp"
#include "api/e2b/sandbox_views.hpp"
#include "api/e2b/sources.hpp"
#include "api/e2b/traffic.hpp"
#include "api/native/format/requests.hpp"

namespace berth::api::e2b {
namespace {

SandboxSpec spec_in(const Field& body, Millis usual_term) {
    refuse_option(body["iam"], "it issues no identity tokens; use a secret");
    const bool pauses = body["autoPause"].boolean_or(false);
    const bool keeps_memory = body["autoPauseMemory"].boolean_or(true);
    body["autoResume"].allow_only({"enabled"});
    const bool resumes = body["autoResume"]["enabled"].boolean_or(false);
    if (resumes && !keeps_memory) throw body["autoResume"].invalid("needs autoPauseMemory");
    SandboxSpec spec{.resources = read_size(body),
                     .env = read_env(body["envVars"]),
                     .idle = {.wake_on = resumes ? std::vector{Activity::access} : std::vector<Activity>()},
                     .lifetime = Lifetime{read_term(body["timeout"]).value_or(usual_term),
                                          !pauses        ? Action::remove
                                          : keeps_memory ? Action::suspend
                                                         : Action::stop,
                                          read_retention(body["pausedRetentionSeconds"])},
                     .ingress = read_ingress(body["network"])};
    spec.ingress.public_agent = !body["secure"].boolean_or(true);
    return spec;
}

Task<> add_mounts(Call& call, SandboxSpec& spec) {
    for (const Field& mount : call.body()["volumeMounts"].items(max_mounts)) {
        mount.allow_only({"name", "path"});
        const Volume volume = co_await call.control().volumes().named(call.caller(), mount["name"].text(256));
        add_mount(spec.mounts, {.volume = volume.id}, mount["path"], mount["name"]);
    }
}

/// Returns the policy that the request's options add to.
Task<NetworkPolicy> choose_source(Call& call, SandboxSpec& spec, std::string name) {
    std::optional<TemplateRef> reference = TemplateRef::try_parse(name);
    std::optional<control::Template> found;
    if (reference) found = co_await find_template(call, reference->name, true);
    if (reference && found) {
        reference->tag = own_tag(reference->tag);
        // `base` has no release while the server starts, and the create then waits for it.
        const bool own = found->settings.name != "base";
        spec.template_ref = own ? reference->name + "@" + (co_await release_of(call, *found, *reference)).digest
                            : reference->tag == "latest" ? "base"
                                                         : name;
        co_return usual_policy(found->settings.network_policy);
    }
    std::vector<Snapshot> snapshots = co_await snapshots_named(call, name);
    // A name means a snapshot of the key's own scope, where no narrower key can put one.
    std::erase_if(snapshots,
                  [&](const Snapshot& one) { return one.id.str() != name && one.scope != spec.network.scope; });
    if (snapshots.empty()) throw no_template(name);
    spec.snapshot = snapshots[0].id;
    found = co_await find_template(call, TemplateRef::parse(snapshots[0].template_ref).name);
    const Restrictions source = co_await call.control().sandboxes().restrictions_of(call.caller(), spec.snapshot);
    spec.ingress.public_ports = call.body()["network"]["allowPublicTraffic"].boolean_or(source.public_ports);
    co_return stricter_of(source.policy, usual_policy(found ? found->settings.network_policy : std::nullopt));
}

/// The tokens are stored while the VM starts.
Task<> await_start(Call& call, control::Accepted accepted, store::TokenGrant& grant) {
    grant = co_await call.control().tokens().issue(call.caller(), accepted.sandbox);
    co_await call.control().operations().succeed(call.caller(), accepted.operation);
}

Task<> create_sandbox(Call& call, Millis usual_term) {
    const Field body = call.body();
    SandboxSpec spec = spec_in(body, usual_term);
    spec.network.scope = call.caller().scope;
    // A policy may be longer than a value of metadata.
    json::value metadata = body["metadata"] ? body["metadata"].raw() : json::object();
    const std::optional<NetworkPolicy> whole_policy = take_space_policy(body, metadata);
    spec.metadata = read_metadata({&metadata, "metadata"});
    // Before the template, which can take minutes to build.
    read_network(body["network"], body["allow_internet_access"], {});
    co_await add_mounts(call, spec);
    NetworkPolicy usual = co_await choose_source(call, spec, body["templateID"].text(600));
    NetworkPatch network = whole_policy
                               ? NetworkPatch{.policy = whole_policy}
                               : read_network(body["network"], body["allow_internet_access"], std::move(usual));

    control::Sandboxes& sandboxes = call.control().sandboxes();
    const control::Accepted accepted = co_await sandboxes.create(call.caller(), std::move(spec), std::move(network),
                                                                 call.idempotency(), call.patience());
    store::TokenGrant grant;
    if (const std::optional<Error> error = co_await attempt(await_start(call, accepted, grant))) {
        // The client never learns its id, and would find its volumes locked.
        co_await attempt(discard(sandboxes.perform(call.caller(), accepted.sandbox, Action::remove)));
        // Another replica has taken the room meanwhile.
        throw control::is_lack_of_room(*error) ? control::after_waiting(*error, {}) : *error;
    }
    co_await call.reply(connection_json(call, co_await sandboxes.get(call.caller(), accepted.sandbox), grant));
}

Task<> name_volumes(Call& call, const Sandbox& sandbox, std::map<VolumeId, std::string>& names) {
    for (const VolumeMount& mount : sandbox.spec.mounts)
        names[mount.volume] = (co_await call.control().volumes().get(call.caller(), mount.volume)).name;
}

Task<> describe_sandbox(Call& call) {
    const Sandbox sandbox = co_await sandbox_in_path(call);
    std::map<VolumeId, std::string> names;
    co_await name_volumes(call, sandbox, names);
    co_await call.reply(co_await detail_json(call, sandbox, names));
}

store::SandboxFilter filter_in(const Call& call, std::vector<std::string> states) {
    store::SandboxFilter filter;
    for (const std::string& state : states) {
        if (state != "running" && state != "paused") throw invalid_field("state", "must be running or paused");
    }
    if (states.empty()) states = {"running", "paused"};
    for (auto i = std::to_underlying(State::creating); i < std::to_underlying(State::deleting); ++i) {
        const Sandbox example{.state = static_cast<State>(i)};
        if (std::ranges::count(states, is_running(example) ? "running" : "paused") != 0)
            filter.states.push_back(name_of(example.state));
    }
    // It is a query of its own, in which the SDKs encode each key and value twice.
    for (const auto& [name, value] : http::Target::parse("/?" + call.query("metadata").value_or("")).query) {
        if (!name.empty()) filter.metadata[percent_decode(name)] = percent_decode(value);
    }
    if (filter.metadata.size() > 64) throw invalid_field("metadata", "has more than 64 keys");
    if (const auto name = call.query("template")) filter.template_name = canonical_template_name(split(*name, ':')[0]);
    if (const auto time = call.query("startedAfter")) {
        filter.created_since = parse_rfc3339(*time);
        if (!filter.created_since) throw invalid_field("startedAfter", "must be a time in RFC 3339");
    }
    return filter;
}

Task<> list_sandboxes(Call& call, bool versioned) {
    const store::SandboxFilter filter =
        filter_in(call, versioned ? query_list(call, "state") : std::vector<std::string>{"running"});
    store::PageRequest request = call.page("nextToken");
    request.oldest_first = call.query_choice("order", {"desc", "asc"}) == "asc";
    json::array items;
    do {
        const store::Page<Sandbox> page = co_await call.control().sandboxes().list(call.caller(), filter, request);
        for (const Sandbox& sandbox : page.items) {
            if (sandbox.spec.keeps_volume) continue;
            std::map<VolumeId, std::string> names;
            co_await attempt(name_volumes(call, sandbox, names));
            items.push_back(listed_json(call, sandbox, names));
        }
        request.after = page.next;
    } while (request.after && !versioned);
    co_await reply_list(call, std::move(items), request.after);
}

Task<> kill_sandbox(Call& call) {
    co_await call.control().sandboxes().perform(call.caller(), call.sandbox(), Action::remove);
    co_await call.reply(nullptr);
}

Task<> show_settings(Call& call) { return call.reply(json::object{{"domain", domain_for(call)}}); }

}  // namespace

void add_sandbox_routes(Routes& routes) {
    // The SDK starts the gateway that `mcp` describes itself, with a command.
    const std::vector<std::string> fields{"templateID",
                                          "timeout",
                                          "cpuCount",
                                          "memoryMB",
                                          "autoPause",
                                          "autoPauseMemory",
                                          "autoResume",
                                          "secure",
                                          "pausedRetentionSeconds",
                                          "allow_internet_access",
                                          "network",
                                          "metadata",
                                          "envVars",
                                          "mcp",
                                          "iam",
                                          "volumeMounts"};
    routes.insert(
        routes.end(),
        {route("POST", "/sandboxes", 201, [](Call& call) { return create_sandbox(call, 15s); }).with_fields(fields),
         route("POST", "/v2/sandboxes", 201, [](Call& call) { return create_sandbox(call, 5min); }).with_fields(fields),
         route("GET", "/sandboxes", 200, [](Call& call) { return list_sandboxes(call, false); })
             .with_query({"metadata", "template", "startedAfter", "order"}),
         route("GET", "/v2/sandboxes", 200, [](Call& call) { return list_sandboxes(call, true); })
             .with_query({"state", "metadata", "template", "startedAfter", "order", "limit", "nextToken"}),
         route("GET", "/sandboxes/{sandbox_id}", 200, describe_sandbox),
         route("DELETE", "/sandboxes/{sandbox_id}", 204, kill_sandbox),
         route("GET", "/e2b/settings", 200, show_settings)});
}

}  // namespace berth::api::e2b
