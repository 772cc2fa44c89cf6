// Warm pools, and shutting the server down.
#include "api/core/call.hpp"

namespace berth::api {
namespace {

json::object common_json(const WarmPool& pool) {
    return {{"id", pool.id.str()},
            {"template_name", pool.template_name},
            {"vcpu", pool.shape.vcpu},
            {"memory_mib", pool.shape.memory_mib},
            {"disk_mib", pool.shape.disk_mib},
            {"enabled", pool.enabled}};
}

/// A resize may have taken the target past it.
std::int64_t ceiling_of(const WarmPool& pool) { return std::max(pool.ceiling, pool.target); }

json::object pool_json(const control::PoolStatus& status) {
    json::object body = common_json(status.pool);
    body.insert({{"content_hash", status.digest},
                 {"target_ready_slots", status.pool.target},
                 {"refill_per_tick", status.pool.refill_per_tick},
                 {"max_warming_slots", status.pool.max_warming},
                 {"ready_slots", status.counts.ready},
                 {"warming_slots", status.counts.warming},
                 {"claimed_slots", status.counts.claimed},
                 {"pinned_content_hash", to_json(status.pool.pinned_digest)},
                 {"max_ready_slots", status.pool.ceiling == 0 ? json::value() : json::value(ceiling_of(status.pool))},
                 {"problem", nullptr}});
    if (status.problem)
        body["problem"] = json::object{{"reason", status.problem->reason}, {"message", status.problem->message}};
    return body;
}

json::object demand_json(const WarmPool& pool) {
    json::object body = common_json(pool);
    body.insert({{"min_ready_slots", pool.target},
                 {"max_ready_slots", ceiling_of(pool)},
                 {"retain_releases", pool.retain_releases}});
    return body;
}

Resources pool_resources(const Field& body) {
    return {body["vcpu"].optional_integer(), body["memory_mib"].optional_integer(),
            body["disk_mib"].optional_integer()};
}

WarmPool read_common(const Field& body) {
    WarmPool pool{.template_name = body["template_name"].text(), .enabled = body["enabled"].boolean_or(true)};
    if (TemplateRef::parse(pool.template_name).name != pool.template_name)
        throw body["template_name"].invalid("must have no tag or digest");
    return pool;
}

std::optional<std::string> read_pin(const Field& field) {
    return field.optional_text().transform(
        [](const std::string& hash) { return hash.starts_with("sha256:") ? hash : "sha256:" + hash; });
}

void refuse_existing(const WarmPool& /*fresh*/, const std::optional<WarmPool>& current) {
    if (!current || !current->enabled) return;
    throw Error(Code::conflict,
                "there is a pool of " + current->template_name + " in this size already: resize it instead",
                {{"pool_id", current->id.str()}});
}

/// A policy has no fields for these, so it must not reset them.
void keep_pin_and_pace(WarmPool& fresh, const std::optional<WarmPool>& current) {
    if (!current || !current->enabled) return;
    fresh.pinned_digest = current->pinned_digest;
    fresh.refill_per_tick = current->refill_per_tick;
    fresh.max_warming = current->max_warming;
}

void apply_change(const Field& body, WarmPool& pool) {
    const auto has = [&](const char* name) { return body.raw().as_object().contains(name); };
    pool.target = body["target_ready_slots"].optional_integer().value_or(pool.target);
    pool.refill_per_tick = body["refill_per_tick"].optional_integer().value_or(pool.refill_per_tick);
    pool.max_warming = body["max_warming_slots"].optional_integer().value_or(pool.max_warming);
    pool.enabled = body["enabled"].boolean_or(pool.enabled);
    if (has("content_hash")) pool.pinned_digest = read_pin(body["content_hash"]);
    if (has("max_ready_slots")) pool.ceiling = body["max_ready_slots"].optional_integer().value_or(0);
    if (body["max_ready_slots"] && pool.ceiling < pool.target)
        throw body["max_ready_slots"].invalid("must not be below target_ready_slots");
}

Task<> update_pool(Call& call) {
    co_await call.reply(pool_json(co_await call.control().pools().update(
        call.caller(), PoolId::parse(call.parameter("pool_id")), std::bind_front(apply_change, call.body()))));
}

Task<> put_pool(Call& call) {
    const Field body = call.body();
    WarmPool pool = read_common(body);
    pool.pinned_digest = read_pin(body["content_hash"]);
    pool.target = body["target_ready_slots"].integer();
    pool.refill_per_tick = body["refill_per_tick"].optional_integer().value_or(1);
    pool.max_warming = body["max_warming_slots"].optional_integer().value_or(1);
    control::WarmPools::Merge merge;
    if (call.query_flag("if_absent", false)) merge = refuse_existing;
    co_await call.reply(
        pool_json(co_await call.control().pools().upsert(call.caller(), std::move(pool), pool_resources(body), merge)));
}

Task<> put_policy(Call& call) {
    const Field body = call.body();
    WarmPool pool = read_common(body);
    pool.target = body["min_ready_slots"].integer();
    pool.ceiling = body["max_ready_slots"].integer();
    if (pool.ceiling < pool.target) throw body["max_ready_slots"].invalid("must not be below min_ready_slots");
    pool.retain_releases = body["retain_releases"].optional_integer().value_or(1);
    co_await call.reply(demand_json((co_await call.control().pools().upsert(call.caller(), std::move(pool),
                                                                            pool_resources(body), keep_pin_and_pace))
                                        .pool));
}

Task<> list_pools(Call& call) {
    json::array pools;
    for (const control::PoolStatus& status : call.control().pools().list(call.caller()))
        pools.push_back(pool_json(status));
    co_await call.reply(std::move(pools));
}

Task<> list_policies(Call& call) {
    json::array policies;
    for (const control::PoolStatus& status : call.control().pools().list(call.caller())) {
        if (status.pool.ceiling != 0) policies.push_back(demand_json(status.pool));
    }
    co_await call.reply(std::move(policies));
}

Task<> disable_pool(Call& call) {
    co_await call.reply(
        pool_json(co_await call.control().pools().disable(call.caller(), PoolId::parse(call.parameter("pool_id")))));
}

Task<> down(Call& call) {
    const std::int64_t count = co_await call.control().suspend_all(call.body()["force"].boolean_or(false));
    call.services().shut_down();
    co_await call.reply(json::object{{"sandboxes", count}});
}

}  // namespace

void add_admin_routes(Routes& routes) {
    using enum Surface;
    routes.insert(
        routes.end(),
        {
            {admin, "GET", "/warm-pools", "listWarmPools", "List the warm pools", 0, "", 200, "WarmPool[]", list_pools},
            Route{admin, "PUT", "/warm-pools", "putWarmPool", "Create or replace the warm pool of a template and shape",
                  0, "WarmPoolRequest", 200, "WarmPool", put_pool}
                .with_query({"if_absent"}),
            {admin, "PATCH", "/warm-pools/{pool_id}", "updateWarmPool",
             "Resize or change a warm pool, and keep the rest", 0, "WarmPoolChange", 200, "WarmPool", update_pool},
            {admin, "DELETE", "/warm-pools/{pool_id}", "disableWarmPool", "Disable and empty a warm pool", 0, "", 200,
             "WarmPool", disable_pool},
            {admin, "GET", "/warm-pool-policies", "listWarmPoolPolicies", "List the pools that follow demand", 0, "",
             200, "WarmPoolPolicy[]", list_policies},
            {admin, "PUT", "/warm-pool-policies", "putWarmPoolPolicy", "Size a pool by the last minute's demand", 0,
             "WarmPoolPolicy", 200, "WarmPoolPolicy", put_policy},
            {admin, "POST", "/down", "shutDown", "Suspend every sandbox and stop the server", trait::for_operators,
             "?DownRequest", 200, "DownReply", down},
        });
}

}  // namespace berth::api
