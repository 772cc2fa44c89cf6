// What a stage starts from.
#include "base/crypto/crypto.hpp"
#include "control/builds/builder.hpp"
#include "control/builds/built_ins.hpp"
#include "model/words.hpp"
#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

struct Installation {
    bool has_ended = false;
    Signal ended;
};

Task<> install(Task<> work, Installation& installation) {
    const ScopeExit tell([&] {
        installation.has_ended = true;
        installation.ended.notify_all();
    });
    co_await std::move(work);
}

Task<> report_on(BuildJob& job, Installation& installation) {
    constexpr auto interval = 15s;
    for (auto elapsed = interval;; elapsed += interval) {
        co_await job.progress.store();
        if (co_await installation.ended.wait_until([&] { return installation.has_ended; },
                                                   job.context.clock.after(interval)))
            co_return;
        job.progress.say("  still installing packages, after " + std::to_string(elapsed.count()) + " s");
    }
}

/// `work` says nothing for minutes, so this says that it is still going on.
Task<> with_signs_of_life(BuildJob& job, Task<> work) {
    Installation installation;
    co_await both(install(std::move(work), installation), report_on(job, installation));
}

std::string title_of_layer(const ImageSource::Image& image, std::size_t index) {
    return "  layer " + std::to_string(index + 1) + " of " + std::to_string(image.layers.size());
}

Task<> look_up_release(Releases& releases, Caller caller, std::string reference, std::optional<Release>& found) {
    found = co_await releases.find(std::move(caller), std::move(reference));
}

/// A build through E2B's API has the variables of a login, whatever it starts from.
TemplateConfig inherited(TemplateConfig config, const Recipe& recipe) {
    if (recipe.at_home) config.as_container = false;
    return config;
}

Task<> delete_once_taken(BuildServices services, Caller caller, Accepted accepted) {
    co_await services.operations.await(caller, accepted.operation, services.context.clock.after(2h));
    co_await services.sandboxes.delete_snapshot(caller, accepted.snapshot);
}

}  // namespace

Builder::Result Builder::blank(const Shape& defaults) const {
    return {.shape = request_.resources.over(defaults),
            .state = {.escape = request_.recipe.escape, .at_home = request_.recipe.at_home}};
}

Task<Builder::Result> Builder::origin(OriginKind kind, std::string name, std::size_t index, bool starts_stage) {
    const bool written = kind == OriginKind::name;
    if (written) name = expand_word(name, variables_in({&global_}), request_.recipe.escape);
    if (const std::optional<std::size_t> stage = written ? stage_named(name, index) : std::nullopt)
        co_return co_await build_stage(*stage);
    if (written && stage_named(name, request_.recipe.stages.size()) > index)
        throw Error(Code::invalid_request, "the stage " + quote(name) + " comes later");

    progress_.say("FROM " + name);
    if (kind == OriginKind::sandbox) co_return co_await from_sandbox(SandboxId::parse(name));
    if (kind == OriginKind::built_in) co_return co_await from_packages(name);
    if (kind == OriginKind::template_ref)
        co_return co_await from_release(co_await services_.releases.find(caller_, name));
    if (written && name == "scratch") {
        Result result = blank({});
        result.state.adopt_image({});
        const std::int64_t size = result.shape.disk_mib;
        result.layer = co_await layer_for("scratch " + std::to_string(size),
                                          [&] { return vm_.make_disk(size, worker::Content::nothing); }, {});
        co_return result;
    }
    // A template may be named after the image that it is built from.
    std::optional<Release> release;
    if (const auto local = TemplateRef::try_parse(name); written && local && local->name != request_.name)
        co_await unless_refused(look_up_release(services_.releases, caller_, name, release));
    // Berth's own is only a stage's origin, by its bare name. `docker:latest` and `--from=docker` are Docker Hub's.
    if (release && release->name == docker_template && is_built_in(*release) &&
        (name != docker_template || !starts_stage))
        release.reset();
    co_return co_await (release ? from_release(std::move(*release)) : from_image(kind, name));
}

Task<Builder::Result> Builder::from_release(Release release) {
    Result result = blank(release.shape);
    result.state.config = inherited(release.config, request_.recipe);
    result.state.triggers = release.triggers;
    const std::int64_t size = result.shape.disk_mib;
    if (release.disk.empty()) {
        result.layer = co_await layer_for(job_.worker->info().base.digest + " " + std::to_string(size),
                                          [&] { return vm_.make_disk(size, worker::Content::base); }, {});
        co_return result;
    }
    if (size < release.shape.disk_mib)
        throw invalid_field("the disk",
                            "must have at least the template's " + std::to_string(release.shape.disk_mib) + " MiB");
    const Layer own{.disk = release.disk, .disk_mib = release.disk_mib};
    result.layer = co_await layer_for(release.digest, [&] { return vm_.take_disk(own); }, {});
    co_return result;
}

Task<Builder::Result> Builder::from_packages(std::string built_in) {
    const auto content = from_json<worker::Content>(json::value(built_in));
    Result result = blank({});
    const std::int64_t size = result.shape.disk_mib;
    progress_.say("  from the host's packages, which takes some minutes the first time");
    result.layer = co_await layer_for(built_in + " " + job_.worker->info().base.digest + " " + std::to_string(size),
                                      [&] { return with_signs_of_life(job_, vm_.make_disk(size, content)); }, {});
    co_return result;
}

Task<Builder::Result> Builder::from_image(OriginKind kind, std::string name) {
    Result result = blank({});
    ImageSource source(services_.uploads, progress_);
    const std::vector<std::string> registries = co_await job_.context.database.read(
        [&](store::Sql& sql) { return store::find_org(sql, caller_.org).value_or(Org{.registries = {}}).registries; });
    const std::string digest = kind == OriginKind::archive
                                   ? co_await source.use_upload(name)
                                   : co_await source.find_in_registry(name, request_.logins, registries);
    // A smaller disk serves too, since a boot grows it.
    result.layer = co_await layer_for("image " + digest, [&] { return unpack_image(source, result.shape); },
                                      {.largest_mib = result.shape.disk_mib});
    result.state.adopt_image(result.layer.image_config);
    // The next boot adds the gateway's certificate to the image's own.
    co_await vm_.close();
    co_return result;
}

/// The agent needs nothing of the disk, so it boots on an empty one and fills it.
Task<> Builder::enter_image(const Layer& below, Shape shape) {
    if (!below.disk.empty()) co_return co_await vm_.enter(below, shape);
    co_await vm_.make_disk(shape.disk_mib, worker::Content::nothing);
    co_await vm_.boot(shape);
}

Task<> Builder::unpack_layer(ImageSource& source, const ImageSource::Image& image, std::size_t index, Layer below,
                             Shape shape) {
    const Fd tar = co_await source.open_layer(image, index);
    progress_.say(title_of_layer(image, index) + ", " + std::to_string(file_size(tar) / kib) + " KiB");
    co_await enter_image(below, shape);
    co_await vm_.unpack({.path = {"/"}, .build_root = "/", .layer = true}, tar, services_.uploads.threads());
}

/// Keeps the disk after each of the image's layers, for the images that begin with the same ones.
Task<> Builder::unpack_image(ImageSource& source, Shape shape) {
    const ImageSource::Image image = co_await source.describe();
    Layer below;
    std::string chain = "image layers";
    for (std::size_t i = 0; i < image.layers.size(); ++i) {
        bool is_shared = true;
        const auto unpack = [&] {
            is_shared = false;
            return unpack_layer(source, image, i, below, shape);
        };
        chain = sha256_hex(chain.append(image.layers[i]));
        below = co_await layer_for(chain, unpack, {false, shape.disk_mib});
        if (is_shared) progress_.say(title_of_layer(image, i) + ", shared with an earlier image");
    }
    co_await enter_image(below, shape);
    StageState state;
    state.adopt_image(image.config);
    co_await vm_.make_directory({.path = {state.absolute(".")}, .parents = true, .build_root = "/"});
    image_config_ = image.config;
}

Task<Builder::Result> Builder::from_sandbox(SandboxId id) {
    Sandboxes& sandboxes = services_.sandboxes;
    if (const State state = (co_await sandboxes.get(caller_, id)).state;
        state == State::paused || state == State::suspended)
        throw Error(Code::conflict,
                    "the sandbox is " + name_of(state) + ", so its disk may lack its last writes: wake it");
    const Accepted accepted =
        co_await sandboxes.submit(caller_, id, Action::snapshot, {.type = SnapshotType::disk}, {});
    const Operation operation = co_await services_.operations.await(caller_, accepted.operation, progress_.deadline);
    if (!operation.finished()) {
        job_.context.tasks.spawn("delete a build's snapshot", delete_once_taken(services_, caller_, accepted));
        co_await progress_.check();
    }
    if (operation.failure) throw operation.failure->to_error();
    const Snapshot snapshot = co_await sandboxes.get_snapshot(caller_, accepted.snapshot);
    snapshot.require_ready();

    const std::optional<Error> error =
        co_await attempt(vm_.take_disk({.disk = snapshot.id, .disk_mib = snapshot.shape.disk_mib}));
    co_await sandboxes.delete_snapshot(caller_, snapshot.id);
    if (error) throw Error(*error);
    Result result = blank(snapshot.shape);
    result.shape.disk_mib = std::max(result.shape.disk_mib, snapshot.shape.disk_mib);
    result.state.config = inherited(snapshot.config, request_.recipe);
    result.layer = co_await layer_for(snapshot.id.str(), [this] { return progress_.check(); }, {});
    co_return result;
}

}  // namespace berth::control
