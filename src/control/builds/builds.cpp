#include "control/builds/builds.hpp"

#include "control/policy/effective_policy.hpp"
#include "store/queries/cluster_queries.hpp"
#include "store/queries/template_queries.hpp"
#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

constexpr int max_waiting_builds = 500;
constexpr std::int64_t max_layers = 5000;
constexpr std::size_t max_source = 2 * mib;
constexpr auto layer_time = 7 * 24h;
constexpr auto record_time = 30 * 24h;

Build record_for(Context& context, const Caller& caller, const BuildRequest& request) {
    return {.id = request.reserved.empty() ? BuildId::generate(context.ids) : request.reserved,
            .org = caller.org,
            .name = request.name,
            .created_at = context.clock.now(),
            .updated_at = context.clock.now(),
            .tags = request.tags,
            .resources = request.resources};
}

void add_to_template(store::Sql& sql, const Caller& caller, const BuildRequest& request, const Build& build) {
    TemplateSettings settings = store::find_template(sql, caller, request.name)
                                    .value_or(TemplateSettings{.name = request.name, .created_at = sql.now()});
    if (request.description) settings.description = request.description;
    settings.updated_at = sql.now();
    store::put(sql, caller, settings);
    store::put(sql, build);
}

std::string claim_of(const BuildId& id) { return "build " + id.str(); }

void give_up(store::Sql& sql, Build build, const char* why) {
    build.state = BuildState::failed;
    build.awaits_recipe = false;
    build.error = why;
    build.updated_at = sql.now();
    store::put(sql, build);
}

}  // namespace

Task<> Builds::fail_abandoned() {
    co_await context_.database.write([this](store::Sql& sql) {
        for (const Build& build : store::unfinished_builds(sql)) {
            if (!build.awaits_recipe && !services_.claims.has_row(sql, claim_of(build.id)))
                give_up(sql, build, "the server stopped during the build; the steps that had ended are cached");
        }
    });
    context_.changes.receive_all();
}

Task<> Builds::open() {
    co_await fail_abandoned();
    co_await services_.uploads.purge(true);
}

void Builds::start() { context_.tasks.spawn("expire builds and uploads", keep_tidy()); }

Task<> Builds::keep_tidy() {
    while (context_.phase.get() < Phase::draining) {
        co_await sleep_for(1h);
        const auto purge = [this](store::Sql& sql) {
            store::purge_builds(sql, context_.clock.now() - record_time);
            for (const Build& build : store::unfinished_builds(sql)) {
                if (build.awaits_recipe && build.created_at + 24h < context_.clock.now())
                    give_up(sql, build, "its steps never came");
            }
        };
        co_await logged(both(context_.database.write(purge, store::Commit::relaxed), services_.uploads.purge(false)));
    }
}

Task<Build> Builds::reserve(Caller caller, BuildRequest request, store::Idempotency key) {
    context_.phase.require_open();
    services_.limits.check(request.resources);
    require_own_template(request.name);
    co_return co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key))
            return store::get_build(sql, caller, BuildId::parse(*earlier));
        Build fresh = record_for(context_, caller, request);
        fresh.awaits_recipe = true;
        add_to_template(sql, caller, request, fresh);
        store::remember(sql, caller, key, fresh.id.str());
        return fresh;
    });
}

Task<Build> Builds::submit(Caller caller, BuildRequest request, store::Idempotency key) {
    context_.phase.require_open();
    services_.limits.check(request.resources);
    require_own_template(request.name);
    const auto is_own = [&](const auto& entry) { return entry.second.build.org == caller.org; };
    if (std::ranges::count_if(under_way_, is_own) >= max_waiting_builds)
        throw Error(Code::rate_limited, "too many builds are waiting");
    if (!request.context.empty()) co_await services_.uploads.require(caller, request.context);

    Build fresh = record_for(context_, caller, request);
    ScopeExit claim = co_await services_.claims.share(claim_of(fresh.id));
    bool is_new = false;
    Sandbox stand_in{.id = fresh.as_sandbox(),
                     .org = caller.org,
                     .spec = {.template_ref = request.name, .network = {.scope = request.scope}}};
    EffectivePolicy effective;
    const Build build = co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key))
            return store::get_build(sql, caller, BuildId::parse(*earlier));
        if (!request.reserved.empty() && !store::get_build(sql, caller, request.reserved).awaits_recipe)
            throw Error(Code::conflict, "the build has been started already");
        if (request.if_absent && store::find_template(sql, caller, request.name))
            throw Error(Code::conflict, "there is a template " + quote(request.name) + " already", {{"field", "name"}});
        // The least that its release will take. A build that cannot be kept should not fill the cache of steps.
        store::require_quota(sql, caller.org, {.storage_mib = request.resources.disk_mib.value_or(1)});
        stand_in.spec.network = settle_network(sql, caller, stand_in, request.network);
        if (stand_in.spec.network != NetworkSpec()) audit_policy(sql, stand_in, caller.key_id);
        effective = effective_policy_of(sql, stand_in);
        add_to_template(sql, caller, request, fresh);
        if (request.source && request.source->source_text.size() <= max_source)
            store::put_source(sql, fresh, *request.source);
        is_new = true;
        store::remember(sql, caller, key, fresh.id.str());
        return fresh;
    });
    if (is_new) {
        request.source.reset();
        under_way_.try_emplace(build.id, context_, build);
        context_.tasks.spawn("build " + build.id.str(),
                             carry_out(build.id, caller, std::move(request), std::move(effective), std::move(claim)));
    }
    co_return build;
}

/// The worker that has the template's steps, or else one that may have its image.
PlacementConstraints Builds::preference_of(const Build& build, const std::string& last_node) const {
    PlacementConstraints constraints{.near = last_node, .insists_on_near = !last_node.empty()};
    for (const auto& [id, other] : under_way_) {
        if (constraints.insists_on_near || other.build.org != build.org || other.build.node.empty()) continue;
        constraints.near = other.build.node;
        constraints.insists_on_near = other.build.name == build.name;
    }
    return constraints;
}

Task<> Builds::run_builder(Progress& progress, Builder& builder) {
    const ScopeExit leave([&, place = running_.insert(progress.build.org)] {
        running_.erase(place);
        std::ranges::copy(builder.replaced(), std::back_inserter(replaced_[progress.build.org]));
    });
    progress.build.state = BuildState::running;
    progress.build.steps_run = progress.build.steps_cached = 0;
    co_await progress.store();
    progress.build.digest = co_await builder.run();
}

Task<> Builds::execute(Progress& progress, Caller caller, BuildRequest request, EffectivePolicy effective) {
    std::string last_node;
    for (const Build& earlier : (co_await list(caller, request.name, {10})).items) {
        if (last_node.empty()) last_node = earlier.node;
    }
    BuildTurn turn(context_, services_.fleet, services_.capacity, slots_, progress, request.resources.over({}));
    progress.deadline = context_.clock.after(request.timeout);
    for (;;) {
        WorkerRef worker = co_await turn.take([&] { return preference_of(progress.build, last_node); });
        last_node = progress.build.node = worker->node_id();
        Builder builder(services_, std::move(worker), progress, turn, caller, request, effective);
        const std::optional<Error> error = co_await attempt(run_builder(progress, builder));
        if (!error) co_return;
        if (!turn.lacks_room()) throw Error(*error);
        turn.give_up();
        progress.say("There is no room for one more of its VMs, so it will start again from its cached steps");
        progress.build.state = BuildState::pending;
        co_await progress.store();
    }
}

Task<> Builds::carry_out(BuildId id, Caller caller, BuildRequest request, EffectivePolicy effective, ScopeExit claim) {
    Progress& progress = under_way_.at(id);
    const ScopeExit forget([&] {
        under_way_.erase(id);
        claim.run();
    });
    const std::optional<Error> error =
        co_await attempt(execute(progress, caller, std::move(request), std::move(effective)));
    if (error) {
        progress.build.error = printable(error->what(), 4000);
        progress.build.failed_step = error->detail("step");
        progress.build.failure_reason = error->reason();
    }
    progress.say(error ? "Failed: " + std::string(error->what())
                       : "Built " + progress.build.name + "@" + progress.build.digest.value_or(""));
    if (!is_cache_busy(caller.org)) co_await attempt(discard(prune(caller, context_.clock.now() - layer_time)));
    progress.build.state = error ? BuildState::failed : BuildState::succeeded;
    // The outcome has to be stored, or the build would seem to run until the next start.
    while (co_await attempt(progress.store(store::Commit::durable)) && context_.phase.get() < Phase::draining)
        co_await sleep_for(1s);
}

Task<std::int64_t> Builds::prune(Caller caller, Timestamp unused_since) {
    slots_.pruning.insert(caller.org);
    const ScopeExit done([&] {
        slots_.pruning.erase(caller.org);
        context_.changes.receive(room_topic);
    });
    const std::vector<Layer> expired = co_await context_.database.write(
        [&](store::Sql& sql) { return store::expire_layers(sql, caller, unused_since, max_layers); });
    std::vector<SnapshotId> unused = std::move(replaced_[caller.org]);
    replaced_.erase(caller.org);
    for (const Layer& layer : expired) unused.push_back(layer.disk);
    for (const SnapshotId& disk : unused) co_await services_.fleet.remove_snapshot(disk);
    co_return std::ssize(expired);
}

Task<std::int64_t> Builds::clear_cache(Caller caller) {
    if (is_cache_busy(caller.org)) throw Error(Code::conflict, "a build is using the cache");
    const std::int64_t layers = co_await prune(caller, context_.clock.now() + 24h);
    // A build on another replica, or one whose steps have yet to come, may need the uploads.
    if (std::ranges::count(co_await context_.database.read(store::unfinished_builds), caller.org, &Build::org) == 0)
        co_await services_.uploads.clear(caller);
    co_return layers;
}

Task<Build> Builds::get(Caller caller, BuildId id) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::get_build(sql, caller, id); });
}

Task<store::Page<Build>> Builds::list(Caller caller, std::optional<std::string> name, store::PageRequest page) {
    co_return co_await context_.database.read(
        [&](store::Sql& sql) { return store::list_builds(sql, caller, name, page); });
}

Task<std::optional<BuildSource>> Builds::source_of(const Build& build) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::find_source(sql, build.id); });
}

Task<Build> Builds::cancel(Caller caller, BuildId id) {
    Build build = co_await context_.database.write([&](store::Sql& sql) {
        Build found = store::get_build(sql, caller, id);
        found.cancelled = found.cancelled || (!found.finished() && !found.awaits_recipe);
        store::put(sql, found);
        return found;
    });
    context_.changes.notify(Progress::cancel_topic(id));
    co_return build;
}

Task<Builds::News> Builds::follow(Caller caller, BuildId id, std::int64_t sequence, std::int64_t limit,
                                  Deadline deadline) {
    Changes::Watch watch(context_.changes, id.str());
    for (;;) {
        News news = co_await context_.database.read([&](store::Sql& sql) {
            return News{store::get_build(sql, caller, id), store::lines_after(sql, id, sequence, limit)};
        });
        if (news.build.finished() || !news.lines.empty() || !co_await watch.wait(deadline)) co_return news;
    }
}

}  // namespace berth::control
