#include "control/claims.hpp"

#include "store/cluster_queries.hpp"

namespace berth::control {

ScopeExit Claims::hold(const std::string& name) {
    ++held_[name];
    return ScopeExit([this, name] {
        if (--held_.at(name) != 0) return;
        held_.erase(name);
        shared() ? tasks_.spawn("drop a claim", drop(name)) : changes_.notify(name);
    });
}

Task<> Claims::drop(std::string name) {
    // Writes keep their order, so one that takes it again comes after this.
    const auto erase = [&](store::Sql& sql) { store::drop_claim(sql, name, tenure.replica); };
    while (!held_.contains(name) && co_await attempt(database_.write(erase))) co_await sleep_for(1s);
    changes_.notify(name);
}

Task<std::optional<ScopeExit>> Claims::take(std::string name, Deadline deadline) {
    const auto insert = [&](store::Sql& sql) { return store::take_claim(sql, name, tenure.replica); };
    Changes::Watch watch(changes_, name);
    for (;;) {
        if (!held_.contains(name)) {
            ScopeExit held = hold(name);
            if (!shared() || co_await database_.write(insert)) co_return held;
            held.dismiss();
            if (--held_.at(name) == 0) held_.erase(name);
        }
        if (Clock::now() >= deadline) co_return std::nullopt;
        co_await watch.wait(std::min(deadline, after(250ms)));
    }
}

Task<ScopeExit> Claims::share(std::string name) {
    ScopeExit held = hold(name);
    if (shared()) co_await database_.write([&](store::Sql& sql) { store::share_claim(sql, name, tenure.replica); });
    co_return held;
}

Task<bool> Claims::await_free(std::string name, Deadline deadline) {
    const auto is_claimed = [&](store::Sql& sql) { return store::is_claimed(sql, name); };
    Changes::Watch watch(changes_, name);
    while (held_.contains(name) || (shared() && co_await database_.read(is_claimed))) {
        if (!co_await watch.wait(deadline)) co_return false;
    }
    co_return true;
}

}  // namespace berth::control
