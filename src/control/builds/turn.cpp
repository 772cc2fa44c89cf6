#include "control/builds/turn.hpp"

#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

constexpr auto max_wait = 24h;

}  // namespace

std::int64_t BuildTurn::slot_count() const {
    std::int64_t cores = 0;
    for (const auto& [id, node] : fleet_.known()) cores += is_suitable(*node, {}) ? node->info->cores : 0;
    return slots_.limit.value_or(std::max<std::int64_t>(cores, 2));
}

bool BuildTurn::has_free_slot() const {
    return context_.phase.get() != Phase::starting && !is_pruning() && slots_.taken < slot_count();
}

void BuildTurn::require_free_slot() const {
    if (has_free_slot()) return;
    throw Error(Code::capacity_unavailable,
                context_.phase.get() == Phase::starting ? "the server is starting"
                : is_pruning()                          ? "the cache of steps is being pruned"
                               : "other builds are running, and the limit is " + std::to_string(slot_count()));
}

void BuildTurn::take_slot() {
    ++slots_.taken;
    slot_ = ScopeExit([this] {
        --slots_.taken;
        context_.changes.receive(room_topic);
    });
}

void BuildTurn::give_up() {
    promises_.clear();
    slot_.run();
}

Task<> BuildTurn::explain_refusal(Task<> attempt_once, bool& has_said) {
    const std::optional<Error> error = co_await attempt(std::move(attempt_once));
    if (!error) co_return;
    promises_.clear();
    if (is_lack_of_room(*error) && !std::exchange(has_said, true))
        progress_.say("Waiting for its turn: " + std::string(error->what()));
    throw Error(*error);
}

Task<> BuildTurn::await(Demand demand, const CapacityQueue::Submit& try_once) {
    demand.may_start = [this] { return has_free_slot(); };
    bool has_said = false;
    const ScopeExit stopped = progress_.stop_clock();
    co_await capacity_.admit(std::move(demand), {max_wait, [this] { return progress_.check(); }},
                             [&](const Demand& current) { return explain_refusal(try_once(current), has_said); });
}

Task<> BuildTurn::try_take(Demand demand, PlacementConstraints constraints, WorkerRef& worker) {
    require_free_slot();
    const Charge promised = capacity_.promised_to(demand.org);
    co_await context_.database.read(
        [&](store::Sql& sql) { store::require_quota(sql, demand.org, demand.charge, promised); });
    require_free_slot();
    constraints.shape = Shape{.memory_mib = demand.charge.memory_mib};
    worker = fleet_.choose(constraints);
    for (const Shape& shape : needed_) {
        promises_.emplace_back(fleet_.worker_on(worker->node_id()),
                               capacity_.promise({.org = demand.org, .charge = Charge::of_vm(shape)}));
        fleet_.reserve(*promises_.back().memory, VmId::generate(context_.ids), shape);
    }
    take_slot();
}

Task<WorkerRef> BuildTurn::take(std::function<PlacementConstraints()> preference) {
    lacks_room_ = false;
    Demand demand{.org = progress_.build.org, .vms = std::ssize(needed_)};
    for (const Shape& shape : needed_) demand.charge = demand.charge.plus(Charge::of_vm(shape));
    demand.constraints.shape = Shape{.memory_mib = demand.charge.memory_mib / demand.vms};
    WorkerRef worker;
    co_await await(std::move(demand), [&](const Demand& wanted) { return try_take(wanted, preference(), worker); });
    co_return worker;
}

Task<> BuildTurn::try_resume() {
    require_free_slot();
    take_slot();
    co_return;
}

Task<> BuildTurn::resume() {
    co_await await({.org = progress_.build.org}, [this](const Demand&) { return try_resume(); });
}

Task<ScopeExit> BuildTurn::book(cluster::WorkerHandle& worker, VmId vm, Shape shape) {
    if (!promises_.empty()) promises_.pop_front();
    try {
        fleet_.reserve(worker, vm, shape);
        auto charged = std::make_shared<ScopeExit>(co_await progress_.book(Charge::of_vm(shape)));
        co_return ScopeExit([this, charged, place = booked_.insert(booked_.end(), shape)] {
            booked_.erase(place);
            charged->run();
        });
    } catch (const Error& error) {
        // A full disk is not waited out, since the build would go on to fill it.
        lacks_room_ = is_lack_of_room(error) && !error.is(Reason::disk_full);
        needed_.assign(booked_.begin(), booked_.end());
        needed_.push_back(shape);
        throw;
    }
}

}  // namespace berth::control
