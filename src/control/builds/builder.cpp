#include "control/builds/builder.hpp"

#include "base/crypto/crypto.hpp"
#include "store/queries/template_queries.hpp"
#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

/// Puts the step in front of what `task` throws.
template <class T>
Task<T> titled(std::string title, Task<T> task) {
    try {
        co_return co_await std::move(task);
    } catch (const std::exception&) {
        const Error error = to_error(std::current_exception());
        if (!error.detail("step").empty()) throw;
        throw Error(error.code(), title + ": " + error.what(), error.reason(), {{"step", title}});
    }
}

/// What a step's result may depend on. One more allowed host should not undo the steps that did without it.
std::string privileges_of(const EffectivePolicy& effective) {
    const NetworkSpec& spec = effective.spec;
    const bool online = spec.policy.default_allow || !spec.policy.allow.empty() || !effective.profiles.empty();
    return (online ? "online" : "offline") + spec.scope + encode(spec.secrets) + encode(spec.policy.credential_rules);
}

bool declares(const Recipe& recipe, const std::string& argument) {
    const auto does = [&](const Step& step) { return step.kind == StepKind::arg && step.words[0] == argument; };
    return std::ranges::any_of(recipe.arguments, does) || std::ranges::any_of(recipe.stages, [&](const Stage& stage) {
               return std::ranges::any_of(stage.steps, does);
           });
}

Task<> in_turn(Task<> first, Task<> second) {
    co_await std::move(first);
    co_await std::move(second);
}

Task<> warm_up_release(BuildJob& job, Release release) {
    ScopeExit booked = co_await job.progress.book(Charge::of_vm(release.shape));
    const std::string objection = co_await job.worker->warm_release(std::move(release));
    booked.run();
    if (!objection.empty()) job.progress.say("Each sandbox will run the start command for itself: " + objection);
    co_await job.progress.store();
    co_await job.progress.check();
}

}  // namespace

Builder::Builder(BuildServices services, WorkerRef worker, Progress& progress, Caller caller, BuildRequest request,
                 EffectivePolicy effective)
    : services_(services),
      progress_(progress),
      caller_(std::move(caller)),
      request_(std::move(request)),
      job_{services.context, std::move(worker), services.fleet, services.snapshots, progress, std::move(effective)},
      global_(global_arguments(request_.recipe, request_.arguments)),
      copier_(job_, services.uploads, request_.context) {}

Task<std::string> Builder::run() {
    std::string digest;
    const std::optional<Error> error = co_await attempt(build_and_publish(digest));
    co_await both(vm_.close(), copier_.close());
    if (error) throw Error(*error);
    co_return digest;
}

Task<> Builder::build_and_publish(std::string& digest) {
    const std::size_t count = request_.recipe.stages.size();
    const std::optional<std::size_t> last = request_.target ? stage_named(*request_.target, count) : count - 1;
    if (!last) throw invalid_field("target", "names no stage");
    for (const auto& [name, value] : request_.arguments) {
        if (!declares(request_.recipe, name)) progress_.say("Warning: no ARG takes the argument " + name);
    }
    const Result result = co_await build_stage(*last);
    co_await both(vm_.close(), copier_.close());

    TemplateConfig config = result.state.finished();
    if (request_.start) config.ready = request_.start->empty() ? *request_.start : result.state.healthcheck;
    config.start = request_.start.value_or(config.start);
    config.ready = request_.ready.value_or(config.ready);
    config.ready_timeout = request_.ready_timeout.value_or(config.ready_timeout);
    // Whoever starts the template later has shown no right to the build's secrets.
    EffectivePolicy warm_up = job_.effective;
    warm_up.spec.secrets.clear();
    warm_up.spec.policy.credential_rules.clear();
    digest = "sha256:" + sha256_hex(request_.name + result.layer.disk.str() + encode(config) + encode(result.shape) +
                                    (config.start.empty() ? "" : encode(warm_up.spec) + encode(warm_up.profiles)));
    const Release release{ReleaseId::generate(job_.context.ids),
                          caller_.org,
                          request_.name,
                          request_.tags,
                          digest,
                          SnapshotId::generate(job_.context.ids),
                          result.shape,
                          config,
                          warm_up,
                          job_.context.clock.now(),
                          result.layer.disk_mib};

    progress_.say(config.start.empty() ? "Taking the base snapshot" : "Starting " + join(config.start, " "));
    co_await progress_.check();
    cluster::WorkerHandle& worker = *job_.worker;
    // For the VM in which the worker makes the base snapshot.
    job_.fleet.reserve(worker, VmId::generate(job_.context.ids), result.shape);
    co_await worker.copy_snapshot(result.layer.disk, release.disk, SnapshotType::disk);
    const std::optional<Error> error =
        co_await attempt(in_turn(warm_up_release(job_, release), services_.templates.publish(job_.worker, release)));
    if (!error) co_return;
    co_await worker.forget_release(digest);
    co_await worker.remove_snapshot(release.disk);
    throw Error(*error);
}

std::optional<std::size_t> Builder::stage_named(const std::string& name, std::size_t before) const {
    for (std::size_t i = 0; i < before; ++i) {
        if (!name.empty() && (request_.recipe.stages[i].name == to_lower(name) || std::to_string(i) == name)) return i;
    }
    return std::nullopt;
}

Task<Builder::Result> Builder::build_stage(std::size_t index) {
    if (stages_.contains(index)) co_return stages_.at(index);
    const Stage& stage = request_.recipe.stages[index];

    // First the stages that it copies from, so that one build VM serves them all.
    std::map<const Step*, Layer> sources;
    for (const Step& step : stage.steps) {
        if (step.flags.contains("from"))
            sources[&step] =
                (co_await titled(step.title, origin(OriginKind::name, step.flags.at("from"), index))).layer;
    }
    Result result = co_await titled(stage.title, origin(stage.kind, stage.origin, index));
    result.state.own_cmd = false;
    for (const Step& step : stage.steps) {
        const auto source = sources.find(&step);
        co_await titled(step.title, take_step(step, result,
                                              source == sources.end() ? std::nullopt : std::optional(source->second)));
    }
    co_return stages_[index] = std::move(result);
}

Task<> Builder::run_step(const Step& step, const Command& command) {
    if (step.files.empty()) co_return co_await vm_.run(command);
    // A script with its own interpreter. The place is not on the disk.
    Command script = command;
    script.argv = {"/dev/.berth/script"};
    co_await vm_.write_file(script.argv[0], step.files[0].content.value, 0755);
    co_await vm_.run(std::move(script));
}

Task<> Builder::take_step(const Step& step, Result& result, std::optional<Layer> from) {
    progress_.say(step.title);
    co_await progress_.check();
    request_.force = request_.force || step.flags.contains("force");
    StageState& state = result.state;
    state.apply(step, request_.arguments, global_);
    const auto change = [&](const std::string& identity, std::function<Task<>()> work) {
        return layer_for(
            result.layer.disk.str() + std::to_string(result.shape.disk_mib) + name_of(step.kind) + identity,
            [this, &result, work = std::move(work)] { return in_turn(vm_.enter(result.layer, result.shape), work()); });
    };
    if (step.kind == StepKind::run) {
        const Command command = state.command_of(step);
        result.layer =
            co_await change(encode(command) + privileges_of(job_.effective), [&] { return run_step(step, command); });
    } else if (step.kind == StepKind::workdir) {
        const channel::FileCall call{.path = {state.absolute(".")},
                                     .parents = true,
                                     .build_root = "/",
                                     .owner = state.at_home ? state.user() : state.config.user};
        result.layer = co_await change(encode(call), [&] { return vm_.make_directory(call); });
    } else if (step.kind == StepKind::copy || step.kind == StepKind::add) {
        result.layer = co_await change(co_await copier_.prepare(step, state, std::move(from)),
                                       [&] { return copier_.copy_into(vm_); });
    }
}

Task<Layer> Builder::layer_for(std::string identity, std::function<Task<>()> work) {
    store::Database& database = job_.context.database;
    const std::string key = sha256_hex(identity);
    const auto find = [&](store::Sql& sql) { return store::use_layer(sql, caller_, key); };
    if (const std::optional<Layer> found = co_await database.write(find, store::Commit::relaxed);
        found && !request_.force && co_await job_.worker->has_snapshot(found->disk)) {
        progress_.say("  cached");
        ++progress_.build.steps_cached;
        co_return *found;
    }
    co_await work();
    Layer layer = co_await vm_.save();
    layer.key = key;
    layer.image_config = std::exchange(image_config_, {});
    std::optional<Layer> old;
    const auto keep = [&](store::Sql& sql) {
        old = find(sql);
        store::require_quota(sql, caller_.org, {.storage_mib = layer.storage_mib - old.value_or(Layer()).storage_mib});
        store::put(sql, caller_, layer);
    };
    if (const std::optional<Error> error = co_await attempt(database.write(keep))) {
        replaced_.push_back(layer.disk);
        throw Error(*error);
    }
    if (old) replaced_.push_back(old->disk);
    ++progress_.build.steps_run;
    co_return layer;
}

}  // namespace berth::control
