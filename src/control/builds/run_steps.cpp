// RUN, with its mounts and its network.

#include <ranges>

#include "base/crypto/crypto.hpp"
#include "control/builds/builder.hpp"
#include "model/network/secret.hpp"
#include "model/templates/run_mount.hpp"
#include "store/queries/template_queries.hpp"

namespace berth::control {
namespace {

/// What a step's result may depend on. One more allowed host should not undo the steps that did without it.
std::string privileges_of(const EffectivePolicy& effective) {
    const NetworkSpec& spec = effective.spec;
    const bool online = spec.policy.default_allow || !spec.policy.allow.empty() || !effective.profiles.empty();
    return (online ? "online" : "offline") + spec.scope + encode(spec.secrets) + encode(spec.policy.credential_rules);
}

/// `id` is the name of one of the build's secrets, or of its variable.
std::optional<std::string> placeholder_for(const std::string& id, const Environment& secrets) {
    for (const auto& [variable, secret] : secrets) {
        if (secret == id || to_lower(variable) == to_lower(id)) return placeholder_of(secret);
    }
    return std::nullopt;
}

/// A mount's source is a plain path.
std::string without_wildcards(std::string_view path) {
    std::string pattern;
    for (const char c : path) pattern += std::string_view("*?[\\").contains(c) ? std::string{'\\', c} : std::string{c};
    return pattern;
}

}  // namespace

struct Builder::Mounts {
    std::string identity;
    std::vector<channel::StepMount> all;
    std::vector<Copier::Copy> binds;
    std::vector<Copier::Copy> seeds;  ///< For caches that do not exist yet.
    Environment variables;
    bool needs_drives = false;
    bool writes_caches = false;
};

Task<> Builder::add_mount(const Flags& options, const StageState& state, const Sources& sources, Mounts& mounts) {
    const RunMount mount = resolve_mount(options, state);
    channel::StepMount made{mount.target, {}, {}, mount.read_only, mount.size, mount.mode, mount.uid, mount.gid};
    const std::optional<Layer> from =
        options.contains("from") ? std::optional(sources.at(options.at("from"))) : std::nullopt;
    const bool is_cache = mount.type == MountType::cache;
    mounts.identity += encode(mount);
    if (mount.type == MountType::secret) {
        made.content = placeholder_for(mount.id, job_.effective.spec.secrets);
        if (!made.content && mount.required)
            throw Error(Code::invalid_request,
                        "the build has no secret " + quote(mount.id) + ": give it with --secret");
        if (made.content && mount.variable) mounts.variables[*mount.variable] = *made.content;
        if (!made.content || mount.target.empty()) co_return;
    } else if (is_cache || mount.type == MountType::bind) {
        const std::string drive = is_cache ? caches_drive() : sources_drive();
        // As in Docker, a cache with another owner or mode is another cache.
        const std::string name =
            !is_cache ? std::to_string(mounts.all.size())
                      : sha256_hex(encode(std::vector{mount.id, encode(std::vector{mount.mode, mount.uid, mount.gid}),
                                                      from.value_or(Layer()).disk.str()}));
        made.source = drive + "/" + name;
        mounts.needs_drives = true;
        mounts.writes_caches = mounts.writes_caches || (is_cache && !mount.read_only);
        if (!is_cache || from) {
            const Step step{
                .kind = StepKind::copy, .words = {without_wildcards(mount.source), "/" + name}, .literal = true};
            Copier::Copy copy = co_await copier_.prepare(step, {}, from);
            copy.destination.build_root = drive;
            mounts.identity += copy.identity;
            (is_cache ? mounts.seeds : mounts.binds).push_back(std::move(copy));
        }
    }
    // Docker, too, leaves out an agent that it has not been given.
    if (mount.type != MountType::ssh) mounts.all.push_back(std::move(made));
}

/// An organization has one drive of them for each scope and worker. Of two builds at once, the last to write replaces
/// it.
Task<> Builder::find_caches() {
    if (caches_) co_return;
    const std::string key = sha256_hex("cache mounts " + job_.worker->node_id() + job_.effective.spec.scope);
    const std::optional<Layer> found = co_await job_.context.database.write(
        [&](store::Sql& sql) { return store::use_layer(sql, caller_, key); }, store::Commit::relaxed);
    // Nothing cleans a cache, so one that may be filling up gives way to an empty one.
    const bool is_usable = found && !request_.force && found->storage_mib < step_drive_mib / 2 &&
                           co_await job_.worker->has_snapshot(found->disk);
    caches_ = is_usable ? found : Layer{.key = key, .disk_mib = step_drive_mib};
}

Task<> Builder::run_with_mounts(const Step& step, const Result& result, Command command, const Mounts& mounts) {
    if (mounts.needs_drives) {
        co_await find_caches();
        co_await vm_.enter_with_drives(result.layer, result.shape, caches_.value_or(Layer()).disk);
    } else {
        co_await vm_.enter(result.layer, result.shape);
    }
    if (result.may_lack_workdir) co_await vm_.make_directory(workdir_call(result.state));
    for (const Copier::Copy& bind : mounts.binds) co_await copier_.copy_into(vm_, bind);
    for (const Copier::Copy& seed : mounts.seeds) {
        if (co_await attempt(vm_.call(channel::Call::stat, to_json(seed.destination))))
            co_await copier_.copy_into(vm_, seed);
    }
    if (!step.files.empty()) {
        // A script with its own interpreter. The place is not on the disk.
        command.argv = {"/dev/.berth/script"};
        co_await vm_.write_file(command.argv[0], step.files[0].content.value, 0755);
    }
    const EffectivePolicy& effective = job_.effective;
    const bool is_offline = step.flags.contains("network") && step.flags.at("network") == "none";

    if (!mounts.all.empty()) co_await vm_.call(channel::Call::mount_for_step, to_json(mounts.all));
    if (is_offline) co_await vm_.apply_policy({effective.org, effective.sandbox, {.scope = effective.spec.scope}});
    const int tolerated = step.flags.contains("incomplete") ? std::stoi(step.flags.at("incomplete")) : 0;
    is_incomplete_ = co_await vm_.run(std::move(command), tolerated) != 0;
    if (is_offline) co_await vm_.apply_policy(effective);
    if (!mounts.all.empty()) co_await vm_.call(channel::Call::mount_for_step, json::array());

    for (channel::FileCall removal : mounts.binds | std::views::transform(&Copier::Copy::destination)) {
        removal.recursive = true;
        co_await vm_.call(channel::Call::remove, to_json(removal));
    }
}

Task<> Builder::run_step(const Step& step, Result& result, const Sources& sources) {
    Mounts mounts;
    for (const Flags& options : step.mounts) co_await add_mount(options, result.state, sources, mounts);
    Command command = result.state.command_of(step);
    std::string identity = "run" + encode(command) + privileges_of(job_.effective) + mounts.identity;
    if (step.flags.contains("network")) identity += step.flags.at("network");
    for (const auto& [name, value] : mounts.variables) command.env[name] = value;
    for (const auto& [name, value] : request_.arguments) {
        if (is_proxy_argument(name)) command.env.emplace(name, value);
    }
    bool has_run = false;
    co_await change(result, identity,
                    [&] {
                        has_run = true;
                        return run_with_mounts(step, result, command, mounts);
                    },
                    {.reads_copies = !mounts.binds.empty() || !mounts.seeds.empty()});
    if (!has_run || !mounts.writes_caches || !caches_) co_return;
    Layer saved = *caches_;
    // The VMM counts the writes to all its drives together.
    saved.storage_mib = std::min(saved.storage_mib + vm_.last_written_mib(), step_drive_mib);
    const SnapshotId older = std::exchange(saved.disk, co_await vm_.save_caches());
    caches_ = std::move(saved);
    if (std::exchange(has_own_caches_, true)) co_await job_.worker->remove_snapshot(older);
}

}  // namespace berth::control
