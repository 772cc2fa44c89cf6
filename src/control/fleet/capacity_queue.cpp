#include "control/fleet/capacity_queue.hpp"

#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

// Each waiter has a connection, and the deletes that would make room need some too.
constexpr std::size_t max_waiting = 4000;
constexpr std::size_t max_waiting_of_org = 1000;

/// For room that nothing announces here: a raised quota, or a delete on another replica.
constexpr auto look_interval = 1s;
constexpr auto max_round_wait = 5s;

}  // namespace

bool is_lack_of_room(const Error& error) {
    return error.code() == Code::quota_exceeded || error.code() == Code::capacity_unavailable;
}

Error after_waiting(const Error& refusal, Millis waited) {
    Error::Details details{{"waited", std::to_string(waited / 1s) + "s"}};
    if (const std::string quota = refusal.detail("quota"); !quota.empty()) details.emplace_back("quota", quota);
    return {refusal.code(), refusal.what(), refusal.reason(), std::move(details)};
}

Task<> CapacityQueue::admit(Demand demand, Patience patience, Submit submit, Measure measure) {
    Waiter waiter{std::move(demand)};
    if (!waiter.demand.is_empty()) co_await let_waiters_go_first();
    const std::optional<Error> refusal = co_await attempt(submit(waiter.demand));
    if (!refusal) co_return;
    if (!is_lack_of_room(*refusal) || !patience.waits() || waiter.demand.is_empty()) throw Error(*refusal);
    co_await require_possible(waiter.demand, *refusal);
    co_await wait_in_line(waiter, *refusal, std::move(patience), std::move(measure), std::move(submit));
}

Reservation CapacityQueue::promise(const Demand& demand) {
    auto memory = std::make_shared<Reservation>(fleet_.promise(demand.constraints, demand.vms));
    promised_[demand.org] = promised_[demand.org].plus(demand.charge);
    return Reservation([this, memory, org = demand.org, charge = demand.charge] {
        memory->run();
        promised_[org] = promised_[org].plus(charge, -1);
        if (promised_[org] == Charge()) promised_.erase(org);
    });
}

Charge CapacityQueue::promised_to(const std::string& org) const {
    return promised_.contains(org) ? promised_.at(org) : Charge();
}

/// A new request gets only the room that no waiter can use.
Task<> CapacityQueue::let_waiters_go_first() {
    if (lines_.empty()) co_return;
    context_.changes.receive(room_topic);
    co_await progressed_.wait_until([this, begun = rounds_begun_] { return rounds_ended_ > begun || lines_.empty(); },
                                    context_.clock.after(max_round_wait));
}

Task<> CapacityQueue::require_possible(const Demand& demand, const Error& refusal) {
    const std::optional<Org> org =
        co_await context_.database.read([&](store::Sql& sql) { return store::find_org(sql, demand.org); });
    if (!org || org->quota.objection(demand.kept, demand.charge) ||
        !fleet_.could_hold(demand.constraints, demand.vms + (demand.kept.memory_mib > 0 ? 1 : 0)))
        throw refusal.with_message(refusal.what() + std::string("; waiting would not help"));
}

ScopeExit CapacityQueue::join(Waiter& waiter) {
    auto line = std::ranges::find(lines_, waiter.demand.org, &Line::org);
    if (waiting_ >= max_waiting || (line != lines_.end() && line->waiters.size() >= max_waiting_of_org))
        throw after_waiting({Code::rate_limited, "too many requests are waiting for room"}, {});
    if (line == lines_.end()) line = lines_.insert(line, {waiter.demand.org});
    ++waiting_;
    if (!std::exchange(dispatching_, true)) context_.tasks.spawn("give waiting requests their turns", dispatch());
    return ScopeExit([this, line, place = line->waiters.insert(line->waiters.end(), &waiter)] {
        if (in_turn_ == *place) lines_.splice(lines_.end(), lines_, line);
        end_turn(**place);
        --waiting_;
        line->waiters.erase(place);
        if (line->waiters.empty()) lines_.erase(line);
    });
}

Task<> CapacityQueue::wait_in_line(Waiter& waiter, Error refusal, Patience patience, Measure measure, Submit submit) {
    const ScopeExit place = join(waiter);
    Changes::Watch subject(context_.changes, waiter.demand.subject.str());
    // The subject may have changed before the watch began.
    bool is_stale = true;
    for (const Deadline deadline = context_.clock.after(patience.timeout); !context_.clock.has_passed(deadline);) {
        co_await waiter.called.wait_until([&] { return in_turn_ == &waiter; },
                                          std::min(deadline, context_.clock.after(look_interval)));
        context_.phase.require_open();
        if (patience.check) co_await patience.check();
        if (measure && (std::exchange(is_stale, false) || subject.take())) waiter.demand = co_await measure();
        if (in_turn_ != &waiter) continue;
        const std::optional<Error> error = co_await attempt(submit(waiter.demand));
        if (!error) co_return;
        if (!is_lack_of_room(*error)) throw Error(*error);
        refusal = *error;
        waiter.next_turn_at = context_.clock.after(look_interval);
        end_turn(waiter);
    }
    throw after_waiting(refusal, patience.timeout);
}

void CapacityQueue::end_turn(const Waiter& waiter) {
    if (in_turn_ != &waiter) return;
    in_turn_ = nullptr;
    progressed_.notify_all();
}

Task<> CapacityQueue::dispatch() {
    const ScopeExit end([this] {
        dispatching_ = false;
        progressed_.notify_all();
    });
    Changes::Watch room(context_.changes, room_topic);
    while (!lines_.empty()) {
        ++rounds_begun_;
        co_await logged(serve_round());
        rounds_ended_ = rounds_begun_;
        progressed_.notify_all();
        if (!lines_.empty()) co_await room.wait(context_.clock.after(look_interval));
    }
}

Task<> CapacityQueue::serve_round() {
    for (std::int64_t before = -1; std::exchange(before, turns_) != turns_;) {
        co_await call_next_that_fits();
        co_await progressed_.wait_until([this] { return in_turn_ == nullptr; }, never);
    }
}

Task<> CapacityQueue::call_next_that_fits() {
    struct Account {
        Quota quota;
        Charge used;
    };
    std::map<std::string, Account> accounts;
    for (const Line& line : lines_) accounts[line.org].used = promised_to(line.org);
    co_await context_.database.read([&](store::Sql& sql) {
        for (auto& [org, account] : accounts) {
            account.quota = store::find_org(sql, org).value_or(Org()).quota;
            if (account.quota != Quota()) account.used = account.used.plus(store::charged_to(sql, org));
        }
    });
    for (const Line& line : lines_) {
        const auto account = accounts.find(line.org);
        if (account == accounts.end()) continue;
        for (Waiter* waiter : line.waiters) {
            const Demand& demand = waiter->demand;
            if (!context_.clock.has_passed(waiter->next_turn_at) || (demand.may_start && !demand.may_start()) ||
                !fleet_.has_room(demand.constraints, demand.vms) ||
                account->second.quota.objection(account->second.used, demand.charge))
                continue;
            ++turns_;
            in_turn_ = waiter;
            waiter->called.notify_all();
            co_return;
        }
    }
}

}  // namespace berth::control
