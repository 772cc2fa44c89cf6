// Changes to a sandbox. E2B's pause is a suspend, or without memory, a stop.
#include "api/e2b/sandbox_views.hpp"
#include "api/e2b/sources.hpp"
#include "api/e2b/traffic.hpp"

namespace berth::api::e2b {
namespace {

Task<Operation> act(Call& call, Action action, OperationInput input = {}, store::Idempotency key = {}) {
    return call.control().sandboxes().perform(call.caller(), call.sandbox(), action, std::move(input), std::move(key),
                                              call.patience());
}

/// A sandbox that has no lifetime gets none from this.
Task<Sandbox> extend(Call& call, Millis term, bool may_shorten) {
    return call.control().sandboxes().change_lifetime(
        call.caller(), call.sandbox(), [=](std::optional<Lifetime>& lifetime) {
            if (lifetime) lifetime->ends_at = std::max(now() + term, may_shorten ? 0 : lifetime->ends_at);
        });
}

Task<> bring_back(Call& call, const Sandbox& sandbox, bool with_memory, Resources size, Millis term) {
    if (size.over(sandbox.shape) != sandbox.shape) {
        if (with_memory && sandbox.state != State::stopped)
            throw invalid_field("cpuCount and memoryMB", "can change only when a sandbox resumes without its memory");
        co_await act(call, Action::update, {.patch = {.resources = size}});
    }
    if (!with_memory) co_await act(call, Action::stop);
    co_await act(call, sandbox.state == State::failed ? Action::start : Action::wake, {.term = term});
}

Task<> connect_sandbox(Call& call, Millis usual_term, bool only_paused) {
    const Field body = call.body();
    const Millis term = read_term(body["timeout"]).value_or(usual_term);
    const bool with_memory = body["memory"].boolean_or(true);
    const Resources size = read_size(body);
    if (body["autoPause"].boolean_or(false)) refuse_option(body["autoPause"], "set it when the sandbox is created");
    Sandbox sandbox = co_await sandbox_in_path(call);
    bool resumed = !is_running(sandbox);
    if (resumed) {
        co_await bring_back(call, sandbox, with_memory, size, term);
    } else if (only_paused || size.over(sandbox.shape) != sandbox.shape) {
        throw Error(Code::conflict, "the sandbox is running");
    }
    sandbox = co_await extend(call, term, resumed);
    // It is on its way up, or its time ran out just now.
    if (sandbox.displayed() != State::running) {
        resumed = true;
        co_await act(call, Action::wake, {.term = term});
        sandbox = co_await extend(call, term, true);
    }
    const store::TokenGrant grant = co_await call.control().tokens().issue(call.caller(), sandbox.id);
    co_await call.reply_text(resumed ? 201 : 200, "application/json", to_text(connection_json(call, sandbox, grant)));
}

Task<> pause_sandbox(Call& call) {
    const Field body = call.body();
    const Sandbox sandbox = co_await sandbox_in_path(call);
    if (!is_running(sandbox)) throw Error(Code::conflict, "the sandbox is paused already");
    if (body["requireHealthyGuest"].boolean_or(false))
        co_await call.control().guests().call(call.caller(), sandbox.id, {channel::Call::status});
    co_await act(call, body["memory"].boolean_or(true) ? Action::suspend : Action::stop);
    co_await call.reply(nullptr);
}

Task<> require_awake(Call& call) {
    if (!is_running(co_await sandbox_in_path(call)))
        throw Error(Code::not_found, "the sandbox was not found running: it is paused");
}

Task<> set_term(Call& call) {
    const std::optional<Millis> term = read_term(call.body()["timeout"]);
    if (!term) throw call.body()["timeout"].invalid("is required");
    co_await require_awake(call);
    co_await call.control().sandboxes().change_lifetime(call.caller(), call.sandbox(),
                                                        [&](std::optional<Lifetime>& lifetime) {
                                                            lifetime = lifetime.value_or(Lifetime{*term});
                                                            lifetime->ends_at = now() + *term;
                                                        });
    co_await call.reply(nullptr);
}

Task<> refresh_sandbox(Call& call) {
    co_await require_awake(call);
    co_await extend(call, std::max<Millis>(read_term(call.body()["duration"]).value_or(0s), 15s), false);
    co_await call.reply(nullptr);
}

Task<> set_retention(Call& call) {
    const std::optional<Millis> retention = read_retention(call.body()["pausedRetentionSeconds"]);
    co_await call.control().sandboxes().change_lifetime(
        call.caller(), call.sandbox(), [&](std::optional<Lifetime>& lifetime) {
            if (!lifetime)
                throw Error(Code::conflict, "the sandbox has an idle policy, and no timeout: change that policy");
            lifetime->retention = retention;
        });
    co_await call.reply(nullptr);
}

Task<> describe_child(Call& call, SandboxId id, json::value& entry) {
    const store::TokenGrant grant = co_await call.control().tokens().issue(call.caller(), id);
    const Sandbox child = co_await call.control().sandboxes().get(call.caller(), id);
    entry = json::object{{"sandbox", connection_json(call, child, grant)}};
}

Task<> fork_sandbox(Call& call) {
    const Field body = call.body();
    const OperationInput input{.count = body["count"].optional_integer(1, 100).value_or(1),
                               .term = read_term(body["timeout"]).value_or(15s)};
    const Operation done = co_await act(call, Action::fork, input, call.idempotency());
    const std::vector<SandboxId> ids = done.result.value_or(OperationResult()).children;
    json::array children(ids.size(),
                         json::object{{"error", api_error({Code::not_found, "the fork has ended already"})}});
    // Side by side, so that their tokens share a commit.
    std::vector<Task<>> steps(ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i) steps[i] = unless_refused(describe_child(call, ids[i], children[i]));
    co_await all_of(std::move(steps));
    co_await call.reply(std::move(children));
}

}  // namespace

void add_lifecycle_routes(Routes& routes) {
    const std::string one = "/sandboxes/{sandbox_id}";
    const auto connect = [](const std::string& path, int status, Millis usual_term, bool only_paused) {
        return route("POST", path, status, [=](Call& call) { return connect_sandbox(call, usual_term, only_paused); })
            .with_fields({"timeout", "memory", "cpuCount", "memoryMB", "autoPause"});
    };
    routes.insert(routes.end(),
                  {connect(one + "/connect", 200, 5min, false), connect("/v2" + one + "/connect", 200, 5min, false),
                   connect(one + "/resume", 201, 15s, true),
                   route("POST", one + "/pause", 204, pause_sandbox).with_fields({"memory", "requireHealthyGuest"}),
                   route("POST", one + "/timeout", 204, set_term).with_fields({"timeout"}),
                   route("POST", one + "/refreshes", 204, refresh_sandbox).with_fields({"duration"}),
                   route("PUT", one + "/paused-retention", 204, set_retention).with_fields({"pausedRetentionSeconds"}),
                   route("POST", one + "/fork", 201, fork_sandbox).with_fields({"count", "timeout"})});
}

}  // namespace berth::api::e2b
