#include "control/core/replays.hpp"

#include "base/log.hpp"

namespace berth::control {

Task<json::value> Replays::run(Caller caller, store::Idempotency key, bool replay, Task<json::value> work) {
    if (key.scope_hash.empty()) co_return co_await std::move(work);
    const std::optional<ScopeExit> alone =
        co_await claims_.take("request " + caller.org + key.scope_hash, context_.clock.after(5min));
    if (!alone) throw Error(Code::service_unavailable, "a request with this Idempotency-Key is still under way");
    const auto earlier =
        co_await context_.database.read([&](store::Sql& sql) { return store::recall(sql, caller, key); });
    if (earlier && replay) co_return parse_json(*earlier);
    json::value result = co_await std::move(work);
    // An error now would invite the client to have it done again.
    const auto remember = [&](store::Sql& sql) { store::remember(sql, caller, key, to_text(result)); };
    if (const std::optional<Error> error = co_await attempt(context_.database.write(remember)))
        log::warn(error->what());
    co_return result;
}

}  // namespace berth::control
