#include "api/native/format/views.hpp"

#include "control/lifecycle/sandboxes.hpp"
#include "vmm/registry/registry.hpp"

namespace berth::api {
namespace {

json::object resources_json(const Resources& resources) {
    return {{"vcpu", to_json(resources.vcpu)},
            {"memory_mib", to_json(resources.memory_mib)},
            {"disk_mib", to_json(resources.disk_mib)}};
}

std::string name_of_idle_action(IdleAction action) { return action == IdleAction::remove ? "delete" : name_of(action); }

json::object condition(const char* type, bool holds, const std::string& reason, const std::string& message) {
    return {{"condition_type", type}, {"status", holds ? "true" : "false"}, {"reason", reason}, {"message", message}};
}

json::array conditions_of(const Sandbox& sandbox) {
    const std::string state = name_of(sandbox.displayed());
    json::array conditions;
    conditions.push_back(sandbox.stalled ? condition("ready", false, "disk_full",
                                                     "the sandbox is waiting for room in the host's storage pool")
                                         : condition("ready", state == "running", state,
                                                     sandbox.note.empty() ? "the sandbox is " + state : sandbox.note));
    conditions.push_back(
        condition("network_ready", sandbox.resident(), state,
                  "the network policy is at revision " + std::to_string(sandbox.spec.network.revision)));
    const std::string& runtime = sandbox.placement.runtime;
    if (sandbox.spec.runtime && !runtime.empty() && !vmm::names_runtime(*sandbox.spec.runtime, runtime)) {
        conditions.push_back(condition("runtime_substituted", true, "runtime_unavailable",
                                       "the node lacks " + *sandbox.spec.runtime + ", and uses " + runtime));
    }
    return conditions;
}

std::string kind_of(const Operation& operation) {
    if (operation.volume) return operation.volume->kind;
    if (operation.action == Action::enable_snapshots) return "enable_sandbox_snapshots";
    if (operation.action == Action::disable_snapshots) return "disable_sandbox_snapshots";
    return verb_of(operation.action) + "_sandbox";
}

std::string target_of(const Operation& operation) {
    return operation.volume ? operation.volume->id.str() : operation.sandbox.str();
}

json::array mounts_json(const Sandbox& sandbox) {
    json::array mounts;
    for (const VolumeMount& mount : sandbox.spec.mounts) {
        mounts.push_back(json::object{{"volume_id", mount.volume.str()},
                                      {"mount", mount.path},
                                      {"permissions", mount.read_only ? "read_only" : "read_write"},
                                      {"size_gib", (mount.size_mib + 1023) / 1024},
                                      {"state", sandbox.situation().has_disk ? "attached" : "attaching"}});
    }
    return mounts;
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

json::value unless_empty(const std::string& text) { return text.empty() ? json::value() : json::value(text); }

json::value time_json(std::optional<Timestamp> time) { return time ? json::value(to_rfc3339(*time)) : json::value(); }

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

json::object sandbox_json(const Sandbox& sandbox) {
    const SandboxSpec& spec = sandbox.spec;
    const std::optional<IdleStage> timeout = spec.idle.sole_timeout();
    const std::optional<DueAction> next = sandbox.next_action(0);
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
            {"ancestor_ids", to_json(sandbox.ancestors)},
            {"has_disk", sandbox.situation().has_disk},
            {"scope", spec.network.scope},
            {"egress_profiles", to_json(spec.network.profiles)},
            {"secrets", to_json(spec.network.secrets)},
            {"volume_mounts", mounts_json(sandbox)},
            {"expires_at", time_json(sandbox.expires_at())},
            {"expires_action", unless_empty(next ? verb_of(next->action) : "")},
            {"idle_timeout", unless_empty(timeout ? format_duration(timeout->at) : "")},
            {"idle_action", unless_empty(timeout ? name_of_idle_action(timeout->action) : "")},
            {"auto_lifecycle", auto_lifecycle_json(spec.idle)},
            {"snapshot_schedule", std::move(schedule)},
            {"created_at", to_rfc3339(sandbox.created_at)},
            {"updated_at", to_rfc3339(sandbox.updated_at)}};
}

json::object operation_json(const Operation& operation) {
    const std::string kind = kind_of(operation);
    json::object body{
        {"id", operation.id.str()},
        {"kind", kind},
        {"state", name_of(operation.state)},
        {"target_type", operation.volume ? "volume" : "sandbox"},
        {"target_id", target_of(operation)},
        {"progress_message", (operation.volume ? kind : verb_of(operation.action)) + " " + name_of(operation.state)},
        {"terminal_error_code", nullptr},
        {"terminal_error", nullptr},
        {"result", nullptr},
        {"created_at", to_rfc3339(operation.created_at)},
        {"started_at", time_json(operation.started_at)},
        {"completed_at", time_json(operation.finished() ? std::optional(operation.updated_at) : std::nullopt)},
        {"updated_at", to_rfc3339(operation.updated_at)}};
    if (operation.result && operation.finished()) body["result"] = result_json(operation, *operation.result);
    if (operation.volume) body["result"] = json::object{{"type", "volume"}, {"volume_id", target_of(operation)}};
    if (const std::optional<Failure>& failure = operation.failure) {
        json::object error{{"operation_id", operation.id.str()}, {"kind", kind}, {"message", failure->message}};
        if (failure->reason != Reason::none) error["reason"] = spell(failure->reason);
        body["terminal_error_code"] = failure->code == "internal" ? "operation_failed" : failure->code;
        body["terminal_error"] = std::move(error);
    }
    return body;
}

json::object operation_event_json(const Operation& operation, std::size_t index) {
    const OperationEvent& event = operation.events.at(index);
    json::object details{{"kind", kind_of(operation)}, {"target_id", target_of(operation)}};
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
            {"sandbox_name", unless_empty(snapshot.sandbox_name)},
            {"snapshot_type", name_of(snapshot.type)},
            {"state", name_of(snapshot.state)},
            {"label", to_json(snapshot.label)},
            {"retention_tier", snapshot.periodic && !snapshot.label ? "periodic" : "kept"},
            {"size_bytes", snapshot.type == SnapshotType::full ? to_json(snapshot.memory_bytes) : json::value()},
            {"resources", to_json(snapshot.shape)},
            {"template", snapshot.template_ref},
            {"template_digest", unless_empty(snapshot.template_digest)},
            {"has_volumes", snapshot.has_volumes},
            {"failure_reason", to_json(snapshot.failure)},
            {"created_at", to_rfc3339(snapshot.created_at)}};
}

json::object volume_json(const Volume& volume) {
    return {{"id", volume.id.str()},
            {"volume_id", volume.id.str()},
            {"name", volume.name},
            {"size_mib", volume.size_mib},
            {"size_gib", (volume.size_mib + 1023) / 1024},
            {"state", volume.writer.empty() && volume.readers.empty() ? "available" : "attached"},
            {"scope", volume.scope},
            {"writer", to_json(volume.writer)},
            {"readers", to_json(volume.readers)},
            {"created_at", to_rfc3339(volume.created_at)},
            {"updated_at", to_rfc3339(volume.updated_at)}};
}

void set_path(json::object& body, const std::string& name, std::string_view path) {
    const bool is_text = is_utf8(path);
    body[name] = is_text ? std::string(path) : printable(path, 4 * path.size());
    if (!is_text) body[name + "_base64"] = to_base64(path);
}

void add_usage(json::object& body, const Exit& exit) {
    body["oom_killed"] = exit.oom_killed;
    body["cpu_time_ms"] = to_json(exit.cpu_micros.transform([](std::int64_t micros) { return micros / 1000; }));
    body["peak_memory_bytes"] = to_json(exit.peak_memory_bytes);
}

json::object process_json(const ProcessInfo& process) {
    json::object body{{"process_id", process.id},
                      {"pid", process.pid},
                      {"command", to_json(process.argv)},
                      {"cwd", process.cwd},
                      {"user", process.user},
                      {"tag", to_json(process.tag)},
                      {"last_seq", std::max<std::int64_t>(process.chunks, 0)},
                      {"state", process.exit ? "exited" : "running"}};
    if (const std::optional<Exit>& exit = process.exit) {
        body.insert({{"exit_code", exit->code},
                     {"exit_status", name_of(exit->status)},
                     {"ended_at", to_rfc3339(std::max<Timestamp>(exit->ended_at, 0))}});
        if (exit->signal) body["signal"] = *exit->signal;
        add_usage(body, *exit);
    }
    return body;
}

json::object session_json(const Session& session, const std::optional<std::string>& token) {
    const std::string id = session.public_id();
    const std::string url = "/v1/sessions/" + id;
    json::object body{{"id", id},
                      {"session_id", id},
                      {"process_id", unless_empty(session.runs_command() ? session.id.str() : "")},
                      {"sandbox_id", session.sandbox.str()},
                      {"kind", name_of(session.kind)},
                      {"state", state_of(session)},
                      {"reconnect_count", std::max<std::int64_t>(session.attachments - 1, 0)},
                      {"last_reconnect_reason", nullptr},
                      {"scopes", to_json(std::vector{name_of(session.kind) + ":connect"})},
                      {"target_port", session.port == 0 ? json::value() : json::value(session.port)},
                      {"target_protocol", unless_empty(session.protocol)},
                      {"target_path", nullptr},
                      {"attach", nullptr},
                      {"created_at", to_rfc3339(session.created_at)},
                      {"updated_at", to_rfc3339(session.updated_at)},
                      {"expires_at", to_rfc3339(session.expires_at)}};
    if (session.kind == SessionKind::file_watch) set_path(body, "target_path", session.path.value);
    if (token) {
        const bool has_events = session.kind == SessionKind::process || session.kind == SessionKind::file_watch;
        body["attach"] = json::object{
            {"url", url + (session.protocol.empty() || session.protocol == "tcp" ? "/attach" : "/proxy")},
            {"events_url", unless_empty(has_events ? url + "/events" : "")},
            {"token", *token},
            {"expires_at", to_rfc3339(session.token_expires_at)},
            {"token_transport", json::array{"first_frame", "sec_websocket_protocol", "authorization_header"}}};
    }
    return body;
}

}  // namespace berth::api
