#include "control/builds/builder.hpp"

#include "base/crypto/crypto.hpp"
#include "model/templates/dockerfile.hpp"
#include "model/words.hpp"
#include "store/queries/template_queries.hpp"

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

bool declares(const Recipe& recipe, const std::string& argument) {
    const auto does = [&](const Step& step) { return step.kind == StepKind::arg && step.words[0] == argument; };
    if (is_proxy_argument(argument)) return true;
    return std::ranges::any_of(recipe.arguments, does) || std::ranges::any_of(recipe.stages, [&](const Stage& stage) {
               return std::ranges::any_of(stage.steps, does);
           });
}

Task<> in_turn(Task<> first, Task<> second) {
    co_await std::move(first);
    co_await std::move(second);
}

/// A volume may name a file.
Task<> make_where_possible(BuildVm& vm, std::vector<channel::FileCall> calls) {
    for (channel::FileCall& call : calls) co_await unless_refused(vm.make_directory(std::move(call)));
}

void require_platform(const std::string& platform) {
    constexpr auto ours =
        std::to_array<std::string_view>({"", "linux", "amd64", "x86_64", "linux/x86_64", "linux/x86-64"});
    if (!platform.starts_with("linux/amd64") && std::ranges::count(ours, platform) == 0)
        throw Error(Code::invalid_request, "the only platform is linux/amd64, not " + quote(platform));
}

Task<> warm_up_release(BuildJob& job, Release release, ScopeExit booked) {
    const std::string objection = co_await job.worker->warm_release(std::move(release));
    booked.run();
    if (!objection.empty()) job.progress.say("Each sandbox will run the start command for itself: " + objection);
    co_await job.progress.store();
    co_await job.progress.check();
}

}  // namespace

Builder::Builder(BuildServices services, WorkerRef worker, Progress& progress, BuildTurn& turn, Caller caller,
                 BuildRequest request, EffectivePolicy effective)
    : services_(services),
      progress_(progress),
      caller_(std::move(caller)),
      request_(std::move(request)),
      job_{services.context,    std::move(worker), services.fleet, services.snapshots, progress, turn,
           std::move(effective)},
      global_(global_arguments(request_.recipe, request_.arguments)),
      copier_(job_, services.uploads, request_.context) {}

Task<std::string> Builder::run() {
    std::string digest;
    const std::optional<Error> error = co_await attempt(build_and_publish(digest));
    co_await both(vm_.close(), copier_.close());
    // Even those of a build that has failed help the next.
    if (has_own_caches_) co_await logged(keep(caches_.value_or(Layer())));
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
    Result result = co_await build_stage(*last);
    co_await make_missing_directories(result);
    co_await both(vm_.close(), copier_.close());

    TemplateConfig config = result.state.finished();
    if (request_.start) config.ready = request_.start->empty() ? *request_.start : result.state.healthcheck;
    config.start = request_.start.value_or(config.start);
    config.ready = request_.ready.value_or(config.ready);
    config.ready_timeout = request_.ready_timeout.value_or(config.ready_timeout);
    config.apps = request_.apps.value_or(config.apps);
    config.boots_init = config.allows_init();
    // Whoever starts the template later has shown no right to the build's secrets.
    EffectivePolicy warm_up = job_.effective;
    warm_up.spec.secrets.clear();
    warm_up.spec.policy.credential_rules.clear();
    digest = "sha256:" + sha256_hex(request_.name + result.layer.disk.str() + encode(config) + encode(result.shape) +
                                    join(result.state.triggers, "") + encode(warm_up.spec) + encode(warm_up.profiles));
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
                          result.layer.disk_mib,
                          result.state.triggers};

    // A start command has to be tried. Otherwise the snapshot only saves the first create a boot.
    const bool warms_up =
        !config.start.empty() || !config.ready.empty() || !config.apps.empty() || !co_await is_one_of_many();
    progress_.say(!warms_up ? "Leaving the base snapshot to the first create, since other templates are being built"
                  : config.start.empty() ? "Taking the base snapshot"
                                         : "Starting " + join(config.start, " "));
    co_await progress_.check();
    cluster::WorkerHandle& worker = *job_.worker;
    // For the VM in which the worker makes the base snapshot.
    ScopeExit booked;
    if (warms_up) booked = co_await job_.turn.book(worker, VmId::generate(job_.context.ids), result.shape);
    co_await worker.copy_snapshot(result.layer.disk, release.disk, SnapshotType::disk);
    Task<> publish = services_.templates.publish(job_.worker, release);
    const std::optional<Error> error = co_await attempt(
        warms_up ? in_turn(warm_up_release(job_, release, std::move(booked)), std::move(publish)) : std::move(publish));
    if (!error) co_return;
    co_await worker.forget_release(digest);
    co_await worker.remove_snapshot(release.disk);
    if (error->code() == Code::failed_precondition && !config.start.empty() && !request_.start)
        throw error->with_message(
            error->what() + std::string(". CMD and ENTRYPOINT run at the end of a build, unless it has --start ''"));
    throw Error(*error);
}

/// A benchmark's hundreds of templates would push each other's base snapshots out before any was used.
Task<bool> Builder::is_one_of_many() {
    const store::Page<Build> latest = co_await job_.context.database.read(
        [&](store::Sql& sql) { return store::list_builds(sql, caller_, std::nullopt, {20}); });
    co_return std::ranges::any_of(latest.items, [&](const Build& other) {
        return other.name != request_.name && other.state != BuildState::failed && !other.awaits_recipe &&
               (!other.finished() || other.updated_at + 1min > progress_.build.created_at);
    });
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

    // First the stages that it reads, so that one build VM serves them all.
    Sources sources;
    co_await find_sources(stage.steps, index, sources);
    Result result = co_await titled(stage.title, start_of(stage, index));
    result.state.own_cmd = false;
    const std::vector<std::string> triggers = std::exchange(result.state.triggers, {});
    // Only the FROM of a Dockerfile fires them.
    for (const std::string& trigger : stage.kind == OriginKind::name ? triggers : std::vector<std::string>()) {
        const std::vector<Step> steps = parse_trigger(trigger, request_.recipe.escape);
        co_await find_sources(steps, index, sources);
        for (const Step& step : steps) co_await titled(step.title, take_step(step, result, sources));
    }
    for (const Step& step : stage.steps) co_await titled(step.title, take_step(step, result, sources));
    co_return stages_[index] = std::move(result);
}

Task<Builder::Result> Builder::start_of(const Stage& stage, std::size_t index) {
    require_platform(expand_word(stage.platform, variables_in({&global_}), request_.recipe.escape));
    co_return co_await origin(stage.kind, stage.origin, index, true);
}

Task<> Builder::find_sources(const std::vector<Step>& steps, std::size_t index, Sources& sources) {
    for (const Step& step : steps) {
        std::vector<Flags> readers = step.mounts;
        readers.push_back(step.flags);
        for (const Flags& flags : readers) {
            if (!flags.contains("from") || sources.contains(flags.at("from"))) continue;
            Result found = co_await titled(step.title, origin(OriginKind::name, flags.at("from"), index, false));
            sources[flags.at("from")] = std::move(found.layer);
        }
    }
}

channel::FileCall Builder::workdir_call(const StageState& state) {
    return {.path = {state.absolute(".")},
            .parents = true,
            .build_root = "/",
            .owner = state.at_home ? state.user() : state.config.user};
}

Task<> Builder::take_step(const Step& step, Result& result, const Sources& sources) {
    progress_.say(step.title);
    co_await progress_.check();
    request_.force = request_.force || step.flags.contains("force");
    StageState& state = result.state;
    state.apply(step, request_.arguments, global_);
    const auto entered = [&](Task<> work) { return in_turn(vm_.enter(result.layer, result.shape), std::move(work)); };
    if (step.kind == StepKind::run) {
        co_await run_step(step, result, sources);
        result.may_lack_workdir = state.config.workdir.value_or("/") != "/";
    } else if (step.kind == StepKind::workdir) {
        const channel::FileCall call = workdir_call(state);
        co_await change(result, "workdir" + encode(call), [&] { return entered(vm_.make_directory(call)); }, {});
        result.may_lack_workdir = false;
    } else if (step.kind == StepKind::copy || step.kind == StepKind::add) {
        const Copier::Copy copy = co_await copier_.prepare(
            step, state, step.flags.contains("from") ? std::optional(sources.at(step.flags.at("from"))) : std::nullopt);
        co_await change(result, "copy" + copy.identity, [&] { return entered(copier_.copy_into(vm_, copy)); },
                        {.reads_copies = true});
    }
}

/// Docker makes these when it starts a container.
Task<> Builder::make_missing_directories(Result& result) {
    std::vector<channel::FileCall> calls;
    if (result.may_lack_workdir) calls.push_back(workdir_call(result.state));
    for (const std::string& volume : result.state.volumes)
        calls.push_back({.path = {volume}, .parents = true, .build_root = "/"});
    if (calls.empty()) co_return;
    const auto make = [&] { return in_turn(vm_.enter(result.layer, result.shape), make_where_possible(vm_, calls)); };
    co_await change(result, "directories" + encode(calls), make, {.is_step = false});
}

}  // namespace berth::control
