// Watching sandboxes and the server. None of it wakes a sandbox or counts as its use.
#include "api/native/format/views.hpp"
#include "api/native/numbered_log.hpp"

namespace berth::api {
namespace {

Task<json::object> stats_json(Call& call) {
    const Stats found = co_await call.control().sandboxes().stats(call.caller(), call.sandbox());
    json::object body{{"sandbox_id", call.sandbox().str()}, {"net_gateway_reachable", found.traffic.has_value()}};
    for (const json::value& part : {to_json(found.usage), to_json(found.traffic.value_or(TrafficCounts()))})
        body.insert(part.as_object().begin(), part.as_object().end());
    co_return body;
}

Task<> get_stats(Call& call) { co_await call.reply(co_await stats_json(call)); }

Task<> send_stats(Call& call) { co_await call.send_event(typed_event("metrics", co_await stats_json(call))); }

/// It is silent while the sandbox has no VM, and ends with the sandbox.
Task<> stream_stats(Call& call) {
    json::object first = co_await stats_json(call);
    co_await call.begin_events();
    co_await call.send_event(typed_event("metrics", std::move(first)));
    while (!call.control().draining() && co_await call.keep_alive()) {
        co_await sleep_for(1s);
        co_await call.confirm_key();
        const std::optional<Error> error = co_await attempt(send_stats(call));
        if (error && error->code() == Code::not_found) break;
    }
}

Task<> get_console(Call& call) {
    const ConsoleTail tail = co_await call.control().sandboxes().console(call.caller(), call.sandbox());
    co_await call.reply(json::object{{"offset", tail.offset}, {"data_base64", to_base64(tail.text.value)}});
}

Task<> stream_operation_events(Call& call) {
    auto listener = co_await call.control().operation_feeds().listen(call.caller(), call.sandbox());
    co_await call.begin_events();
    while (!call.control().draining() && co_await call.keep_alive()) {
        const auto events = co_await listener.next(after(1s));
        co_await call.confirm_key();
        for (const auto& [operation, index] : events) {
            co_await call.send_event(
                {operation->events[index].type, {}, to_text(operation_event_json(*operation, index))});
            const bool is_last = index + 1 == operation->events.size();
            if (is_last && operation->action == Action::remove && operation->state == OperationState::succeeded)
                co_return;
        }
    }
}

Task<json::array> read_changes(Call& call, SandboxId only, NumberedLog::Window window) {
    const store::ChangeFilter filter{window.unfiltered ? SandboxId() : std::move(only), window.after, window.before,
                                     window.limit};
    json::array entries;
    for (const StateChange& change : co_await call.control().sandboxes().changes(call.caller(), filter)) {
        entries.push_back(json::object{{"type", "sandbox." + change.state},
                                       {"sequence", change.sequence},
                                       {"time", to_rfc3339(change.time)},
                                       {"sandbox_id", change.sandbox.str()},
                                       {"state", change.state},
                                       {"previous_state", unless_empty(change.previous)},
                                       {"message", unless_empty(change.note)}});
    }
    co_return entries;
}

Task<> list_changes(Call& call) {
    const std::string named = call.query("sandbox_id").value_or("");
    const SandboxId only = named.empty() ? SandboxId() : SandboxId::parse(named);
    return serve_log(
        call, {std::bind_front(read_changes, std::ref(call), only), store::changes_topic(call.caller().org), "type"});
}

Task<> get_metrics(Call& call) {
    co_await call.reply_text(200, "text/plain; version=0.0.4; charset=utf-8",
                             co_await call.control().metrics_text(call.caller()));
}

}  // namespace

void add_observation_routes(Routes& routes) {
    using namespace trait;
    constexpr Surface api = Surface::management;
    const std::string one = "/sandboxes/{sandbox_id}";
    const std::string events = "text/event-stream";
    routes.insert(routes.end(),
                  {
                      {api, "GET", one + "/stats", "getSandboxStats", "Get its limits, and what it has used", 0, "",
                       200, "Stats", get_stats},
                      {api, "GET", one + "/metrics-stream", "streamSandboxStats", "Get those each second", streams, "",
                       200, events, stream_stats},
                      {api, "GET", one + "/console", "getSandboxConsole", "Get the end of its kernel's console",
                       for_members, "", 200, "Console", get_console},
                      {api, "GET", one + "/lifecycle-events", "streamSandboxOperations",
                       "Follow the events of its operations", streams, "", 200, events, stream_operation_events},
                      {Surface::keyed, "GET", "/metrics", "getMetrics", "Prometheus metrics", 0, "", 200, "text/plain",
                       get_metrics},
                  });
    routes.push_back({api,
                      "GET",
                      "/events",
                      "listEvents",
                      "List sandboxes' changes of state, newest first, or follow them",
                      paged | streams,
                      "",
                      200,
                      "Event page",
                      list_changes,
                      {"sandbox_id"}});
}

}  // namespace berth::api
