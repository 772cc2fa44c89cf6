// Sandboxes, their lifecycle, and operations.
#include "api/native/format/requests.hpp"
#include "api/native/format/views.hpp"
#include "api/native/operation_replies.hpp"

namespace berth::api {
namespace {

Task<> create(Call& call) {
    SandboxSpec spec = read_sandbox_spec(call.body(), call.scope());
    NetworkPatch network = read_new_network(call.body());
    if (const std::optional<TemplateRef> reference = TemplateRef::try_parse(spec.template_ref))
        co_await call.control().built_ins().ensure(call.caller(), reference->name, [&] { return !call.client_gone(); });
    co_await reply_accepted(
        call, co_await call.control().sandboxes().create(call.caller(), std::move(spec), std::move(network),
                                                         call.idempotency(), call.patience()));
}

store::SandboxFilter read_filter(const Call& call) {
    constexpr std::string_view metadata = "metadata.";
    store::SandboxFilter filter;
    for (const auto& [name, value] : call.query()) {
        if (name.starts_with(metadata)) filter.metadata[name.substr(metadata.size())] = call.query(name).value_or("");
        if (name != "state") continue;
        for (const std::string& state : split(value, ',')) {
            if (!enum_named<State>(state))
                throw invalid_field(
                    "state",
                    "must be running, paused, suspended, stopped, failed or a state between, not " + quote(state));
            if (std::ranges::count(filter.states, state) == 0) filter.states.push_back(state);
        }
    }
    if (filter.metadata.size() > 64) throw invalid_field("metadata", "has more than 64 filters");
    if (const auto name = call.query("template"))
        filter.template_name = canonical_template_name(TemplateRef::parse(*name).name);
    filter.name = call.query("name");
    filter.words = read_search(call.query("search"));
    if (const auto ids = call.query("id")) {
        for (const std::string& id : split(*ids, ',')) filter.ids.push_back(SandboxId::parse(id));
        if (filter.ids.empty()) throw invalid_field("id", "must name a sandbox");
    }
    return filter;
}

Task<> list(Call& call) {
    co_await call.reply_page(co_await call.control().sandboxes().list(call.caller(), read_filter(call), call.page()),
                             sandbox_json);
}

Task<> get(Call& call) {
    co_await call.reply(sandbox_json(co_await call.control().sandboxes().get(call.caller(), call.sandbox())));
}

Task<> update(Call& call) {
    SandboxPatch patch = read_sandbox_patch(call.body());
    if (const std::string tag = call.header("if-match").value_or("*"); patch.network && tag != "*") {
        patch.network->expected_revision = parse_integer(join(split(tag, '"'), ""));
        if (!patch.network->expected_revision)
            throw Error(Code::invalid_request, "If-Match must be the network policy's ETag");
    }
    co_await submit(call, Action::update, {.patch = std::move(patch)});
}

Task<> fork(Call& call) { co_await submit(call, Action::fork, read_fork(call.body())); }

Task<> act_on_matches(Call& call, Action action) {
    store::SandboxFilter filter;
    for (const auto& [name, value] : read_metadata(call.body()["metadata"]))
        filter.metadata[name] = value.is_string() ? std::string(value.get_string()) : to_text(value);
    const Field ids = call.body()["sandbox_ids"];
    for (const Field& id : ids.items()) filter.ids.push_back(SandboxId::parse(id.text()));
    if (ids && filter.ids.empty()) throw ids.invalid("must name a sandbox");
    if (!ids && filter.metadata.empty())
        throw call.body()["metadata"].invalid("needs a key, or else every sandbox would match");
    co_await reply_all_accepted(call, co_await call.control().sandboxes().submit_to_all(
                                          call.caller(), std::move(filter), action, call.idempotency()));
}

Task<> set_timeout(Call& call) {
    const control::Timeout timeout = co_await call.control().sandboxes().set_timeout(
        call.caller(), call.sandbox(), read_idle_timeout(call.body()["timeout"]), call.idempotency());
    co_await call.reply(json::object{{"sandbox_id", call.sandbox().str()},
                                     {"idle_timeout", format_duration(timeout.idle)},
                                     {"expires_at", time_json(timeout.expires_at)}});
}

}  // namespace

void add_sandbox_routes(Routes& routes) {
    using namespace trait;
    constexpr Surface api = Surface::management;
    constexpr unsigned queued = idempotent | waits;
    const std::string one = "/sandboxes/{sandbox_id}";
    const auto verb = [&](Action action, const char* operation_id, const char* summary, unsigned traits = 0) {
        const bool removes = action == Action::remove;
        return Route{api,
                     removes ? "DELETE" : "POST",
                     removes ? one : one + ":" + verb_of(action),
                     operation_id,
                     summary,
                     traits | queued,
                     "",
                     202,
                     "Accepted",
                     [action](Call& call) { return submit(call, action); }};
    };
    routes.insert(
        routes.end(),
        {
            {api, "POST", "/sandboxes", "createSandbox", "Create a sandbox from a template or a snapshot",
             stable | queued | needs_room, "?CreateSandbox", 202, "Accepted", create},
            {api,
             "GET",
             "/sandboxes",
             "listSandboxes",
             "List sandboxes, newest first; `metadata.KEY=VALUE` filters too",
             stable | paged,
             "",
             200,
             "Sandbox page",
             list,
             {"state", "template", "name", "id", "search", "metadata."}},
            {api, "POST", "/sandboxes:delete", "deleteSandboxes", "Delete many sandboxes, by metadata or by id", queued,
             "SandboxSelector", 202, "AllAccepted", [](Call& call) { return act_on_matches(call, Action::remove); }},
            {api, "POST", "/sandboxes:suspend", "suspendSandboxes",
             "Suspend many running or paused sandboxes, by metadata or by id", queued, "SandboxSelector", 202,
             "AllAccepted", [](Call& call) { return act_on_matches(call, Action::suspend); }},
            {api, "GET", one, "getSandbox", "Get a sandbox", stable, "", 200, "Sandbox", get},
            {api, "PATCH", one, "updateSandbox", "Change a sandbox's metadata, policies or size", queued,
             "UpdateSandbox", 202, "Accepted", update},
            verb(Action::remove, "deleteSandbox", "Delete a sandbox", stable),
            verb(Action::pause, "pauseSandbox", "Stop its CPUs and keep it in memory", stable),
            verb(Action::suspend, "suspendSandbox", "Save its memory and disk, and free its VM", stable),
            verb(Action::wake, "wakeSandbox", "Run it, if it is paused, suspended or stopped", stable | needs_room),
            verb(Action::resume, "resumeSandbox", "Run it, if it is paused", needs_room),
            verb(Action::restore, "restoreSandbox", "Run it, if it is suspended", needs_room),
            verb(Action::start, "startSandbox", "Boot it from its disk, if it is stopped or failed", needs_room),
            verb(Action::stop, "stopSandbox", "End its processes, sync its disk and drop its memory"),
            verb(Action::kill, "killSandbox", "Drop its memory at once, and keep its disk"),
            verb(Action::checkpoint, "checkpointSandbox", "Take a full snapshot"),
            verb(Action::enable_snapshots, "enableSandboxSnapshots", "Turn periodic snapshots on"),
            verb(Action::disable_snapshots, "disableSandboxSnapshots", "Turn periodic snapshots off"),
            {api, "POST", one + ":fork", "forkSandbox", "Copy it, with its live processes", queued | needs_room,
             "?ForkSandbox", 202, "Accepted", fork},
            {api, "POST", one + ":set_timeout", "setSandboxTimeout", "Set its idle timeout and restart the clock",
             idempotent, "SetTimeout", 200, "Timeout", set_timeout},
            {api, "GET", "/operations/{operation_id}", "getOperation", "Get an operation", stable | waits, "", 200,
             "Operation", get_operation},
            {api, "GET", "/operations/{operation_id}/events", "listOperationEvents",
             "List or stream an operation's events", paged | streams, "", 200, "OperationEvent page",
             get_operation_events},
        });
}

}  // namespace berth::api
