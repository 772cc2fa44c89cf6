#include "control/core/claims.hpp"

#include "store/queries/cluster_queries.hpp"

namespace berth::control {

bool Claims::take_row(store::Sql& sql, const std::string& name) const {
    return !has_rows_ || store::take_claim(sql, name, lease_.replica);
}

void Claims::drop_row(store::Sql& sql, const std::string& name) const {
    if (has_rows_) store::drop_claim(sql, name, lease_.replica);
}

bool Claims::has_row(store::Sql& sql, const std::string& name) const {
    return has_rows_ && store::is_claimed(sql, name);
}

ScopeExit Claims::hold(const std::string& name) {
    ++held_[name];
    return ScopeExit([this, name] {
        if (--held_.at(name) != 0) return;
        held_.erase(name);
        has_rows_ ? context_.tasks.spawn("drop a claim", drop(name)) : context_.changes.notify(name);
    });
}

Task<> Claims::drop(std::string name) {
    // Writes keep their order, so a write that takes the claim again comes after this one.
    const auto erase = [&](store::Sql& sql) { drop_row(sql, name); };
    while (!held_.contains(name) && co_await attempt(context_.database.write(erase))) co_await sleep_for(1s);
    context_.changes.notify(name);
}

Task<std::optional<ScopeExit>> Claims::take(std::string name, Deadline deadline) {
    const auto insert = [&](store::Sql& sql) { return take_row(sql, name); };
    Changes::Watch watch(context_.changes, name);
    for (;;) {
        if (!held_.contains(name)) {
            ScopeExit held = hold(name);
            if (!has_rows_ || co_await context_.database.write(insert)) co_return held;
            held.dismiss();
            if (--held_.at(name) == 0) held_.erase(name);
        }
        if (context_.clock.has_passed(deadline)) co_return std::nullopt;
        co_await watch.wait(std::min(deadline, context_.clock.after(250ms)));
    }
}

Task<ScopeExit> Claims::share(std::string name) {
    ScopeExit held = hold(name);
    if (has_rows_)
        co_await context_.database.write([&](store::Sql& sql) { store::share_claim(sql, name, lease_.replica); });
    co_return held;
}

Task<bool> Claims::await_free(std::string name, Deadline deadline) {
    const auto is_claimed = [&](store::Sql& sql) { return has_row(sql, name); };
    Changes::Watch watch(context_.changes, name);
    while (held_.contains(name) || (has_rows_ && co_await context_.database.read(is_claimed))) {
        if (!co_await watch.wait(deadline)) co_return false;
    }
    co_return true;
}

}  // namespace berth::control
