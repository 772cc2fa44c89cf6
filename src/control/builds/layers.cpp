// The cache of steps, and how builds that need the same step at the same time share its run.
#include "base/crypto/crypto.hpp"
#include "control/builds/builder.hpp"
#include "store/queries/template_queries.hpp"
#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

/// Raise it when the same step comes to give another result.
constexpr const char* cache_generation = "2 ";

}  // namespace

Task<> Builder::change(Result& result, std::string identity, std::function<Task<>()> work, LayerOptions options) {
    result.layer = co_await layer_for(result.layer.disk.str() + std::to_string(result.shape.disk_mib) + identity,
                                      std::move(work), options);
}

Task<std::optional<Layer>> Builder::find_layer(std::string key, std::int64_t largest_mib) {
    const std::optional<Layer> found = co_await job_.context.database.write(
        [&](store::Sql& sql) { return store::use_layer(sql, caller_, key); }, store::Commit::relaxed);
    // A build that asks for no cache can still use what was made after it had asked.
    if (!found || (request_.force && found->made_at < progress_.build.created_at) || found->disk_mib > largest_mib ||
        !co_await job_.worker->has_snapshot(found->disk))
        co_return std::nullopt;
    co_return found;
}

/// A build that keeps its VMs keeps its slot too, so that the slots bound the memory of all builds.
Task<> Builder::await_other_build(std::string claim, bool keeps_vms) {
    progress_.say("  waiting for another build that is at this step");
    if (!keeps_vms) {
        co_await both(vm_.close(), copier_.close());
        job_.turn.give_up();
    }
    ScopeExit stopped = progress_.stop_clock();
    do {
        co_await progress_.check();
    } while (!co_await services_.claims.await_free(claim, job_.context.clock.after(1s)));
    stopped.run();
    if (!keeps_vms) co_await job_.turn.resume();
}

Task<Layer> Builder::layer_for(std::string identity, std::function<Task<>()> work, LayerOptions options) {
    // A layer stays on the worker that has made it.
    const std::string place = job_.context.capabilities.remote_workers ? job_.worker->node_id() : "";
    const std::string key = sha256_hex(cache_generation + place + identity);
    const std::string claim = "layer " + caller_.org + key;
    // It looks again once it has the claim, since the last holder may have made the layer meanwhile.
    std::optional<ScopeExit> alone;
    for (;;) {
        if (const std::optional<Layer> found = co_await find_layer(key, options.largest_mib)) {
            if (options.is_step) progress_.say("  cached");
            if (options.is_step) ++progress_.build.steps_cached;
            co_return *found;
        }
        if (alone) break;
        alone = co_await services_.claims.take(claim);
        if (!alone) co_await await_other_build(claim, options.reads_copies);
    }
    co_await work();
    Layer layer = co_await vm_.save();
    // It still needs a row, which owns its disk.
    layer.key = std::exchange(is_incomplete_, false) ? sha256_hex(layer.disk.str()) : key;
    layer.image_config = std::exchange(image_config_, {});
    layer.made_at = job_.context.clock.now();
    co_await keep(layer);
    if (options.is_step) ++progress_.build.steps_run;
    co_return layer;
}

Task<> Builder::keep(Layer layer) {
    std::optional<Layer> old;
    const auto write = [&](store::Sql& sql) {
        old = store::use_layer(sql, caller_, layer.key);
        store::require_quota(sql, caller_.org, {.storage_mib = layer.storage_mib - old.value_or(Layer()).storage_mib});
        store::put(sql, caller_, layer);
    };
    if (const std::optional<Error> error = co_await attempt(job_.context.database.write(write))) {
        replaced_.push_back(layer.disk);
        throw Error(*error);
    }
    if (old) replaced_.push_back(old->disk);
}

}  // namespace berth::control
