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

Task<> BuildTurn::await(Demand demand, CapacityQueue::Submit try_once) {
    demand.may_start = [this] { return has_free_slot(); };
    bool has_said = false;
    const auto measure = [&]() -> Task<Demand> { co_return demand; };
    const auto submit = [&](const Demand& current) -> Task<> {
        const std::optional<Error> error = co_await attempt(try_once(current));
        if (!error) co_return;
        promises_.clear();
        if (is_lack_of_room(*error) && !std::exchange(has_said, true))
            progress_.say("Waiting for its turn: " + std::string(error->what()));
        throw Error(*error);
    };
    const ScopeExit stopped = progress_.stop_clock();
    co_await capacity_.admit({max_wait, [this] { return progress_.check(); }}, measure, submit);
}

Task<WorkerRef> BuildTurn::take(std::function<PlacementConstraints()> preference) {
    lacks_room_ = false;
    Demand demand{.org = progress_.build.org, .vms = std::ssize(needed_)};
    for (const Shape& shape : needed_) demand.charge = demand.charge.plus(Charge::of_vm(shape));
    demand.constraints.shape = Shape{.memory_mib = demand.charge.memory_mib / demand.vms};
    WorkerRef worker;
    const auto try_once = [&](const Demand& wanted) -> Task<> {
        require_free_slot();
        const Charge promised = capacity_.promised_to(wanted.org);
        co_await context_.database.read(
            [&](store::Sql& sql) { store::require_quota(sql, wanted.org, wanted.charge, promised); });
        require_free_slot();
        PlacementConstraints constraints = preference();
        constraints.shape = Shape{.memory_mib = wanted.charge.memory_mib};
        worker = fleet_.choose(constraints);
        for (const Shape& shape : needed_) {
            promises_.emplace_back(fleet_.worker_on(worker->node_id()),
                                   capacity_.promise({.org = wanted.org, .charge = Charge::of_vm(shape)}));
            fleet_.reserve(*promises_.back().memory, VmId::generate(context_.ids), shape);
        }
        take_slot();
    };
    co_await await(std::move(demand), try_once);
    co_return worker;
}

Task<> BuildTurn::resume() {
    const auto try_once = [this](const Demand&) -> Task<> {
        require_free_slot();
        take_slot();
        co_return;
    };
    co_await await({.org = progress_.build.org}, try_once);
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
