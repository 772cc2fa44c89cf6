#include "api/native/views.hpp"

#include "control/sandboxes.hpp"

namespace berth::api {
namespace {

json::value unless_empty(const std::string& text) { return text.empty() ? json::value() : json::value(text); }

json::object resources_json(const Resources& resources) {
    return {{"vcpu", to_json(resources.vcpu)},
            {"memory_mib", to_json(resources.memory_mib)},
            {"disk_mib", to_json(resources.disk_mib)}};
}

std::string name_of_idle_action(IdleAction action) { return action == IdleAction::remove ? "delete" : name_of(action); }

json::object auto_lifecycle_json(const IdlePolicy& policy) {
    json::object sets;
    json::array stages;
    for (const IdleStage& stage : policy.stages) {
        const bool guest = stage.idle_of == Activity::guest;
        const std::string name = guest ? "guest_activity" : name_of(stage.idle_of) + "_idle";
        json::object set{{"kind", guest ? "guest_activity" : "inactivity"}};
        if (!guest) set["activity_source"] = name_of(stage.idle_of);
        if (guest && policy.max_guest_extension)
            set["max_guest_idle_extension"] = format_duration(*policy.max_guest_extension);
        sets[name] = std::move(set);
        stages.push_back(json::object{
            {"condition_set", name}, {"at", format_duration(stage.at)}, {"action", name_of_idle_action(stage.action)}});
    }
    return {{"wake", json::object{{"on", to_json(policy.wake_on)}}},
            {"condition_sets", std::move(sets)},
            {"stages", std::move(stages)}};
}

json::object condition(const char* type, bool holds, const std::string& reason, const std::string& message) {
    return {{"condition_type", type}, {"status", holds ? "true" : "false"}, {"reason", reason}, {"message", message}};
}

json::array conditions_of(const Sandbox& sandbox) {
    const std::string state = name_of(sandbox.displayed());
    json::array conditions;
    conditions.push_back(
        condition("ready", state == "running", state, sandbox.note.empty() ? "the sandbox is " + state : sandbox.note));
    conditions.push_back(
        condition("network_ready", sandbox.resident(), state,
                  "the network policy is at revision " + std::to_string(sandbox.spec.network.revision)));
    const std::string& runtime = sandbox.placement.runtime;
    if (sandbox.spec.runtime && !runtime.empty() && !control::names_runtime(*sandbox.spec.runtime, runtime)) {
        conditions.push_back(condition("runtime_substituted", true, "runtime_unavailable",
                                       "the node lacks " + *sandbox.spec.runtime + ", and uses " + runtime));
    }
    return conditions;
}

std::string kind_of(Action action) {
    if (action == Action::enable_snapshots) return "enable_sandbox_snapshots";
    if (action == Action::disable_snapshots) return "disable_sandbox_snapshots";
    return verb_of(action) + "_sandbox";
}

json::object result_json(const Operation& operation, const OperationResult& result) {
    json::object details;
    if (operation.action == Action::create) details["pooled"] = result.pooled;
    if (operation.input.automatic) details["automatic"] = true;
    if (result.pause_micros) details["pause_micros"] = *result.pause_micros;
    if (!operation.input.snapshot.empty()) details["snapshot_id"] = operation.input.snapshot.str();
    if (operation.action == Action::fork) {
        return {
            {"type", "fork"}, {"sandbox_ids", to_json(result.children)}, {"controller_response", std::move(details)}};
    }
    return {{"type", "sandbox"},
            {"sandbox_id", operation.sandbox.str()},
            {"state", name_of(result.state)},
            {"action", unless_empty(operation.action == Action::create ? "" : verb_of(operation.action))},
            {"controller_response", std::move(details)}};
}

std::string state_of(const Session& session) {
    if (session.revoked) return "revoked";
    if (session.ended || session.expires_at <= now()) return "closed";
    return session.started ? "open" : "pending";
}

}  // namespace

json::value time_json(std::optional<Timestamp> time) { return time ? json::value(to_rfc3339(*time)) : json::value(); }

json::object sandbox_json(const Sandbox& sandbox) {
    const SandboxSpec& spec = sandbox.spec;
    const std::optional<IdleStage> timeout = spec.idle.sole_timeout();
    json::value schedule = to_json(spec.schedule);
    schedule.as_object()["interval"] = format_duration(spec.schedule.interval);
    return {{"id", sandbox.id.str()},
            {"name", to_json(spec.name)},
            {"state", name_of(sandbox.displayed())},
            {"failure_code", unless_empty(sandbox.displayed() == State::failed ? "runtime_failure" : "")},
            {"conditions", conditions_of(sandbox)},
            {"template", spec.template_ref},
            {"template_digest", unless_empty(sandbox.template_digest)},
            {"resources", resources_json(spec.resources)},
            {"effective_resources", to_json(sandbox.shape)},
            {"metadata", spec.metadata},
            {"runtime", unless_empty(sandbox.placement.runtime)},
            {"accelerator", unless_empty(sandbox.placement.accelerator)},
            {"node_id", unless_empty(sandbox.placement.node_id)},
            {"parent_id", to_json(sandbox.parent)},
            {"scope", spec.network.scope},
            {"egress_profiles", to_json(spec.network.profiles)},
            {"secrets", to_json(spec.network.secrets)},
            {"expires_at", time_json(sandbox.expires_at())},
            {"idle_timeout", unless_empty(timeout ? format_duration(timeout->at) : "")},
            {"idle_action", unless_empty(timeout ? name_of_idle_action(timeout->action) : "")},
            {"auto_lifecycle", auto_lifecycle_json(spec.idle)},
            {"snapshot_schedule", std::move(schedule)},
            {"created_at", to_rfc3339(sandbox.created_at)},
            {"updated_at", to_rfc3339(sandbox.updated_at)}};
}

json::object operation_json(const Operation& operation) {
    const std::string kind = kind_of(operation.action);
    json::object body{
        {"id", operation.id.str()},
        {"kind", kind},
        {"state", name_of(operation.state)},
        {"target_type", "sandbox"},
        {"target_id", operation.sandbox.str()},
        {"progress_message", verb_of(operation.action) + " " + name_of(operation.state)},
        {"terminal_error_code", nullptr},
        {"terminal_error", nullptr},
        {"result", nullptr},
        {"created_at", to_rfc3339(operation.created_at)},
        {"started_at", time_json(operation.started_at)},
        {"completed_at", time_json(operation.finished() ? std::optional(operation.updated_at) : std::nullopt)},
        {"updated_at", to_rfc3339(operation.updated_at)}};
    if (operation.result && operation.finished()) body["result"] = result_json(operation, *operation.result);
    if (const std::optional<Failure>& failure = operation.failure) {
        json::object error{{"operation_id", operation.id.str()}, {"kind", kind}, {"message", failure->message}};
        if (!failure->reason.empty()) error["reason"] = failure->reason;
        body["terminal_error_code"] = failure->code == "internal" ? "operation_failed" : failure->code;
        body["terminal_error"] = std::move(error);
    }
    return body;
}

json::object operation_event_json(const Operation& operation, std::size_t index) {
    const OperationEvent& event = operation.events.at(index);
    json::object details{{"kind", kind_of(operation.action)}, {"target_id", operation.sandbox.str()}};
    if (operation.failure && index + 1 == operation.events.size()) details["message"] = operation.failure->message;
    return {{"operation_id", operation.id.str()},
            {"sequence", index + 1},
            {"event_type", event.type},
            {"event", std::move(details)},
            {"created_at", to_rfc3339(event.at)}};
}

json::object snapshot_json(const Snapshot& snapshot) {
    return {{"id", snapshot.id.str()},
            {"sandbox_id", snapshot.sandbox.str()},
            {"snapshot_type", name_of(snapshot.type)},
            {"state", name_of(snapshot.state)},
            {"label", to_json(snapshot.label)},
            {"retention_tier", snapshot.periodic && !snapshot.label ? "periodic" : "kept"},
            {"size_bytes", snapshot.type == SnapshotType::full ? to_json(snapshot.memory_bytes) : json::value()},
            {"resources", to_json(snapshot.shape)},
            {"template", snapshot.template_ref},
            {"template_digest", unless_empty(snapshot.template_digest)},
            {"failure_reason", to_json(snapshot.failure)},
            {"created_at", to_rfc3339(snapshot.created_at)}};
}

json::object process_json(const ProcessInfo& process) {
    json::object body{{"process_id", process.id},
                      {"pid", process.pid},
                      {"command", to_json(process.argv)},
                      {"cwd", process.cwd},
                      {"user", process.user},
                      {"tag", nullptr},
                      {"state", process.exit ? "exited" : "running"}};
    if (const std::optional<Exit>& exit = process.exit) {
        body.insert({{"exit_code", exit->code},
                     {"exit_status", name_of(exit->status)},
                     {"ended_at", to_rfc3339(std::max<Timestamp>(exit->ended_at, 0))}});
        if (exit->signal) body["signal"] = *exit->signal;
    }
    return body;
}

json::object session_json(const Session& session, const std::optional<std::string>& token) {
    const std::string& id = session.id.str();
    json::object body{{"id", id},
                      {"session_id", id},
                      {"process_id", id},
                      {"sandbox_id", session.sandbox.str()},
                      {"kind", "process"},
                      {"state", state_of(session)},
                      {"reconnect_count", std::max<std::int64_t>(session.attachments - 1, 0)},
                      {"last_reconnect_reason", nullptr},
                      {"scopes", json::array{"process:connect"}},
                      {"target_port", nullptr},
                      {"target_protocol", nullptr},
                      {"target_path", nullptr},
                      {"attach", nullptr},
                      {"created_at", to_rfc3339(session.created_at)},
                      {"updated_at", to_rfc3339(session.updated_at)},
                      {"expires_at", to_rfc3339(session.expires_at)}};
    if (token) {
        body["attach"] = json::object{
            {"url", "/v1/sessions/" + id + "/attach"},
            {"events_url", "/v1/sessions/" + id + "/events"},
            {"token", *token},
            {"expires_at", to_rfc3339(session.token_expires_at)},
            {"token_transport", json::array{"first_frame", "sec_websocket_protocol", "authorization_header"}}};
    }
    return body;
}

}  // namespace berth::api
