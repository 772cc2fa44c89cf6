#include "api/native/format/requests.hpp"

#include "api/native/format/policy_format.hpp"
#include "base/fs/files.hpp"

namespace berth::api {
namespace {

void check_key(const Field& field, const std::string& key) {
    if (key.empty() || key.size() > 128 || key.contains('\0'))
        throw field.invalid("needs a key of 1 to 128 bytes, without NUL");
}

/// The control plane checks the amounts, since its refusal can give the range that the operator allows.
Resources read_resources(const Field& field) {
    constexpr std::int64_t any_size = 1LL << 40;
    return {field["vcpu"].optional_integer(-any_size, any_size),
            field["memory_mib"].optional_integer(-any_size, any_size),
            field["disk_mib"].optional_integer(-any_size, any_size)};
}

IdleAction read_idle_action(const Field& field) {
    return enum_named<IdleAction>(field.one_of()).value_or(IdleAction::remove);
}

Activity read_activity(const Field& field) { return field.one_of() == "access" ? Activity::access : Activity::command; }

IdlePolicy read_idle_policy(const Field& body) {
    const Field timeout = body["idle_timeout"];
    const Field action = body["idle_action"];
    if (const Field lifecycle = body["auto_lifecycle"]) {
        if (timeout || action) throw lifecycle.invalid("cannot be combined with idle_timeout or idle_action");
        return read_auto_lifecycle(lifecycle);
    }
    if (action && !timeout) throw action.invalid("needs idle_timeout");
    if (!timeout) return IdlePolicy::standard();
    return IdlePolicy::timeout(read_idle_timeout(timeout), action ? read_idle_action(action) : IdleAction::suspend);
}

SnapshotSchedule read_schedule(const Field& field) {
    SnapshotSchedule schedule;
    schedule.enabled = field["enabled"].boolean_or(true);
    if (field["interval"]) schedule.interval = field["interval"].duration();
    if (schedule.interval < 1s) throw field["interval"].invalid("must be at least 1s");
    schedule.keep = field["keep"].optional_integer().value_or(schedule.keep);
    if (field["type"] && field["type"].one_of() == "full") schedule.type = SnapshotType::full;
    return schedule;
}

/// All of a sandbox's network but its policy.
NetworkPatch read_profiles_and_secrets(const Field& body) {
    NetworkPatch patch;
    if (const Field profiles = body["egress_profiles"]) {
        std::vector<std::string>& names = patch.profiles.emplace();
        for (const Field& name : profiles.items()) names.push_back(read_name(name));
    }
    if (const Field secrets = body["secrets"]) {
        for (const auto& [variable, name] : secrets.members()) read_name(name);
        patch.secrets = read_env(secrets);
    }
    return patch;
}

/// The policy of a `{mode, policy}` field, or nothing if it asks for the default.
std::optional<Field> chosen_policy(const Field& field) {
    if (field["mode"].one_of() != "set") {
        if (field["policy"]) throw field["policy"].invalid("needs the mode set");
        return std::nullopt;
    }
    if (!field["policy"]) throw field["policy"].wrong_type("an object");
    return field["policy"];
}

std::vector<VolumeMount> read_mounts(const Field& field) {
    std::vector<VolumeMount> mounts;
    for (const Field& item : field.items()) {
        if (!item["volume_id"] && !read_volume_size(item))
            throw item.invalid("needs a volume_id, or a size_gib for a new volume");
        VolumeMount mount{.read_only = item["permissions"] && item["permissions"].one_of() == "read_only"};
        if (item["volume_id"]) mount.volume = VolumeId::parse(item["volume_id"].text());
        mount.size_mib = read_volume_size(item).value_or(0);
        add_mount(mounts, std::move(mount), item["mount"], item["volume_id"]);
    }
    return mounts;
}

ChildPatch read_child(const Field& body) {
    ChildPatch patch{body["name"].optional_text(), read_env(body["env"]), read_metadata(body["metadata"])};
    if (const Field policy = body["network_policy"])
        patch.network = NetworkPatch{.policy = read_network_policy(policy)};
    return patch;
}

}  // namespace

void add_mount(std::vector<VolumeMount>& mounts, VolumeMount mount, const Field& place, const Field& volume) {
    const Path path = (Path(place.as("MountPath").text()) / "").lexically_normal().parent_path();
    const std::string top = path.has_relative_path() ? path.relative_path().begin()->string() : "";
    if (!path.is_absolute() || top.empty() || top == "proc" || top == "sys" || top == "dev")
        throw place.invalid("must be an absolute path other than /, outside /proc, /sys and /dev");
    mount.path = path;
    for (const VolumeMount& other : mounts) {
        if ((other.path + "/").starts_with(mount.path + "/"))
            throw place.invalid("would hide the volume at " + quote(other.path));
        if (!mount.volume.empty() && other.volume == mount.volume) throw volume.invalid("is mounted twice");
    }
    mounts.push_back(std::move(mount));
}

json::object read_metadata(const Field& field) {
    json::object metadata;
    for (const auto& [name, value] : field.as("Metadata").members()) {
        check_key(value, name);
        if (!value || !(value.raw().is_string() || value.raw().is_int64() || value.raw().is_bool())) {
            throw value.wrong_type("a string, a 64-bit integer or a boolean");
        }
        if (value.raw().is_string()) value.text();  // It throws for a string that the schema does not allow.
        metadata[name] = value.raw();
    }
    check_metadata_size(metadata, field.path());
    return metadata;
}

Environment read_env(const Field& field) {
    Environment env;
    for (const auto& [name, value] : field.as("Env").members()) {
        check_key(value, name);
        if ((name[0] >= '0' && name[0] <= '9') ||
            to_lower(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
            throw value.invalid("is not a variable name: use letters, digits and _, and no digit first");
        }
        env.emplace(name, value.text());
    }
    check_env_size(env, field.path());
    return env;
}

IdlePolicy read_auto_lifecycle(const Field& field) {
    IdlePolicy policy;
    for (const Field& on : field["wake"]["on"].items()) policy.wake_on.push_back(read_activity(on));

    std::map<std::string, Activity> sets;
    field["condition_sets"].allow_only({"access_idle", "command_idle", "guest_activity"});
    for (const auto& [name, set] : field["condition_sets"].members()) {
        if (name == "guest_activity") {
            set["kind"].one_of({"guest_activity"});
            if (const Field extension = set["max_guest_idle_extension"])
                policy.max_guest_extension = extension.duration();
            sets[name] = Activity::guest;
        } else {
            set["kind"].one_of({"inactivity"});
            set["activity_source"].one_of({name == "access_idle" ? "access" : "command"});
            sets[name] = read_activity(set["activity_source"]);
        }
    }
    for (const Field& stage : field["stages"].items()) {
        const auto set = sets.find(stage["condition_set"].text());
        if (set == sets.end()) throw stage["condition_set"].invalid("must be a key of condition_sets");
        policy.stages.push_back({set->second, stage["at"].duration(), read_idle_action(stage["action"])});
    }
    policy.validate();
    return policy;
}

Millis read_idle_timeout(const Field& field) {
    const Millis timeout = field.duration();
    if (timeout % 1s != 0s) throw field.invalid("must be a whole number of seconds");
    return timeout;
}

std::optional<std::string> read_label(const Field& field) {
    std::optional<std::string> label = field.as("Label").optional_text();
    if (label && (label->empty() || SnapshotId::try_parse(*label)))
        throw field.invalid("must be neither empty nor a snapshot's id");
    return label;
}

SandboxSpec read_sandbox_spec(const Field& body, std::string scope) {
    SandboxSpec spec{.name = body["name"].optional_text(),
                     .template_ref = body["template"].optional_text().value_or("base"),
                     .restore_memory = body["restore_memory"].boolean_or(true),
                     .resources = read_resources(body["resources"]),
                     .env = read_env(body["env"]),
                     .metadata = read_metadata(body["metadata"]),
                     .idle = read_idle_policy(body),
                     .schedule = read_schedule(body["snapshot_schedule"])};
    TemplateRef::parse(spec.template_ref);
    if (const Field snapshot = body["snapshot"]) {
        if (body["template"]) throw snapshot.invalid("cannot be combined with template");
        spec.snapshot = SnapshotId::try_parse(snapshot.text()).value_or(SnapshotId());
        if (spec.snapshot.empty()) spec.snapshot_label = snapshot.text();
    }
    if (body["runtime"]) spec.runtime = body["runtime"].one_of();
    spec.network.scope = std::move(scope);
    spec.mounts = read_mounts(body["volume_mounts"]);
    spec.disposable = body["disposable"].boolean_or(false);
    spec.own_idle_policy = body["auto_lifecycle"] || body["idle_timeout"];
    return spec;
}

NetworkPatch read_new_network(const Field& body) {
    NetworkPatch network = read_profiles_and_secrets(body);
    if (const Field policy = body["network_policy"]) network.policy = read_network_policy(policy);
    network.inherit_policy = !network.policy;
    return network;
}

std::vector<std::string> read_search(const std::optional<std::string>& text) {
    std::vector<std::string> words = split(text.value_or(""), ' ');
    std::erase(words, "");
    if (words.size() > 8 || (text && (text->size() > 1024 || text->contains('\0') || !is_utf8(*text))))
        throw invalid_field("search", "must be text of up to 8 words and 1024 bytes");
    return words;
}

OperationInput read_fork(const Field& body) {
    ForkPatches patches{read_child(body)};
    for (const Field& child : body["children"].items()) patches.each.push_back(read_child(child));
    const std::int64_t listed = std::ssize(patches.each);
    const std::int64_t count = body["count"].optional_integer().value_or(std::max<std::int64_t>(listed, 1));
    if (body["children"] && listed != count)
        throw body["children"].invalid("must have one item for each child, and the count is " + std::to_string(count));
    // Patches are checked and sealed with the operation, which a plain fork has no need of.
    if (!body["children"] && !body["name"] && !body["env"] && !body["metadata"] && !body["network_policy"])
        return {.count = count};
    return {.count = count, .children = std::move(patches)};
}

SandboxPatch read_sandbox_patch(const Field& body) {
    SandboxPatch patch{.resources = read_resources(body["resources"])};
    if (patch.resources.disk_mib) throw body["resources"]["disk_mib"].invalid("cannot be changed");
    if (body["metadata"]) patch.metadata = read_metadata(body["metadata"]);
    if (body["snapshot_schedule"]) patch.schedule = read_schedule(body["snapshot_schedule"]);
    if (const Field lifecycle = body["auto_lifecycle"]) {
        const std::optional<Field> policy = chosen_policy(lifecycle);
        patch.idle = policy.transform(read_auto_lifecycle);
        patch.inherit_idle = !policy;
    }
    NetworkPatch network = read_profiles_and_secrets(body);
    if (const Field field = body["network_policy"]) {
        network.policy = chosen_policy(field).transform(read_network_policy);
        network.inherit_policy = !network.policy;
    }
    if (body["network_policy"] || network.profiles || network.secrets) patch.network = std::move(network);
    return patch;
}

std::optional<std::int64_t> read_volume_size(const Field& body) {
    if (body["size_gib"] && body["size_mib"]) throw body["size_mib"].invalid("cannot be combined with size_gib");
    return body["size_gib"] ? body["size_gib"].integer() * 1024 : body["size_mib"].optional_integer();
}

Bytes read_bytes(const Field& field, std::size_t most) {
    std::optional<std::string> bytes = from_base64(field.text());
    if (!bytes) throw field.invalid("must be standard, padded base64");
    if (bytes->size() > most) throw field.invalid("holds more than " + std::to_string(most) + " bytes");
    return {std::move(*bytes)};
}

Bytes checked_path(std::string path, const std::string& name) {
    if (path.empty() || path.size() >= 4096 || path.contains('\0'))
        throw invalid_field(name, "must have 1 to 4095 bytes, without NUL");
    return {std::move(path)};
}

Bytes read_path(const Field& body, const std::string& name) {
    const Field encoded = body[name + "_base64"];
    return checked_path(encoded ? read_bytes(encoded, 4096).value : body[name].text(), body[name].path());
}

TerminalSize read_terminal_size(const Field& field) {
    const Field size = field.as("TerminalSize");
    return {static_cast<std::uint16_t>(size["cols"].integer()), static_cast<std::uint16_t>(size["rows"].integer())};
}

std::vector<std::string> read_argv(const Field& field) {
    if (!field) throw field.wrong_type("an array of strings");
    std::vector<std::string> argv;
    std::size_t total = 0;
    for (const Field& argument : field.items()) total += argv.emplace_back(argument.text()).size();
    if (argv.empty() || argv[0].empty()) throw field.invalid("must name a program");
    if (total > max_argv_bytes) throw field.invalid("is larger than 2 MiB in all, which is the most that Linux takes");
    if (total > 256 * kib && encode(argv).size() > 3 * mib) throw field.invalid("is larger than 3 MiB as JSON");
    return argv;
}

Command read_command(const Field& body) {
    Command command{
        .env = read_env(body["env"]), .cwd = body["cwd"].optional_text(), .user = body["user"].optional_text()};
    command.argv = read_argv(body["command"]);
    if (body["timeout"]) command.timeout = body["timeout"].duration();
    if (body["stdin_base64"]) command.stdin_base64 = to_base64(read_bytes(body["stdin_base64"], 2 * mib).value);
    command.open_stdin = body["stdin"].boolean_or(false);
    if (body["pty"]) command.pty = read_terminal_size(body["pty"]);
    return command;
}

void start_without_websocket(Command& command) {
    if (command.pty) throw invalid_field("pty", "needs the command to be started over the WebSocket");
    command.open_stdin = false;
}

}  // namespace berth::api
