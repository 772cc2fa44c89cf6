#include "control/local_fleet.hpp"

#include "base/log.hpp"
#include "base/version.hpp"
#include "control/egress.hpp"
#include "store/cluster_queries.hpp"

namespace berth::control {

Task<> LocalFleet::open(FleetServices services) {
    services_ = std::make_unique<FleetServices>(services);
    worker_.use_services(services.egress);
    worker_.on_failure(std::bind_front(&LocalFleet::note_death, this));
    for (const auto& [node, count] : co_await database_.read(store::sandboxes_by_node)) {
        if (node != local_node)
            throw Error(Code::failed_precondition,
                        "the database has sandboxes on the workers of a cluster: use --role api, or drain them first");
    }
}

Task<> LocalFleet::start() {
    Context& context = services_->context;
    co_await recover();
    *node_ = co_await worker_.prepare([&context](std::string step) {
        log::info(step);
        context.progress = std::move(step);
    });
    context.vault.keep_cache(worker_);
    log::info("ready: " + node_->placement.runtime + ", " + node_->placement.accelerator);
}

Task<std::set<VmId>> LocalFleet::detach() {
    worker_.detach();
    std::set<VmId> wanted;
    // As a write, so that it comes after any commit that is under way.
    for (const Sandbox& sandbox : co_await database_.write(store::all_sandboxes, store::Commit::relaxed)) {
        if (sandbox.resident()) wanted.insert(sandbox.vm);
    }
    co_return wanted;
}

void LocalFleet::note_death(const VmId& vm, const std::string& why) {
    if (const auto member = members_.extract(vm); member && !member.mapped().owner.empty())
        return services_->operations.report_death(member.mapped().owner, {vm, why});
    if (services_->pools.drop_if([&](const Site&, const VmId& pooled) { return pooled == vm; }) == 0)
        services_->context.background.spawn("remove a dead VM", destroy(site(), vm));
}

Reservation LocalFleet::book(std::int64_t& account, std::int64_t cost) {
    account += cost;
    return Reservation([&account, cost] { account -= cost; });
}

std::int64_t LocalFleet::limit_mib() const {
    return static_cast<std::int64_t>(static_cast<double>(worker_.memory_mib()) * overcommit_);
}

void LocalFleet::require_room(const Wishes& wishes, std::int64_t count) const {
    if (wishes.strict_runtime && wishes.runtime) {
        if (node_->runtimes.empty()) throw Error(Code::service_unavailable, "the server is starting");
        if (!names_runtime(*wishes.runtime, node_->placement.runtime))
            throw Error(Code::failed_precondition, "no node has the runtime " + quote(*wishes.runtime));
    }
    const std::int64_t free = std::max<std::int64_t>(limit_mib() - committed_mib_, 0);
    const std::int64_t needed = count * worker::memory_cost(wishes.shape.value_or(Shape()), node_->placement);
    if (needed > free) {
        throw Error(Code::capacity_unavailable,
                    "the host has " + std::to_string(free) + " MiB of memory left for VMs, and this needs " +
                        std::to_string(needed) + ": suspend or delete sandboxes, or raise --memory-overcommit",
                    {{"reason", "memory_full"}});
    }
    if (const std::optional<Error> error = worker_.lacks_room()) throw Error(*error);
}

Reservation LocalFleet::reserve(const Site& site, const Shape& shape) {
    require_room({shape}, 1);
    return reserve_anyway(site, shape);
}

std::optional<Reservation> LocalFleet::promise(const Wishes& wishes) {
    require_room(wishes, 1);
    return reserve_anyway(site(), wishes.shape.value_or(Shape()));
}

Reservation LocalFleet::reserve_anyway(const Site& site, const Shape& shape) {
    return book(committed_mib_, worker::memory_cost(shape, site.node->placement));
}

std::optional<Reservation> LocalFleet::reserve_spare(const Site& site, const Shape& shape) {
    const std::int64_t cost = worker::memory_cost(shape, site.node->placement);
    if (committed_mib_ + spare_mib_ + cost > limit_mib() || worker_.lacks_room()) return std::nullopt;
    return book(spare_mib_, cost);
}

void LocalFleet::enlist(const VmId& vm, const SandboxId& owner, Reservation memory) {
    members_[vm] = {owner, std::move(memory)};
}

Task<> LocalFleet::stop(Site /*site*/, VmId vm) {
    const auto member = members_.extract(vm);
    co_await worker_.stop(vm);
}

Task<> LocalFleet::destroy(Site /*site*/, VmId vm) {
    const auto member = members_.extract(vm);
    co_await worker_.destroy(vm);
}

Task<> LocalFleet::forget_release(std::string digest) {
    if (!node_->runtimes.empty()) co_await worker_.forget_release(std::move(digest));
}

Task<std::vector<NodeStatus>> LocalFleet::nodes() {
    const Node own{
        .id = std::string(local_node), .name = std::string(local_node), .version = version, .seen_at = now()};
    std::map<std::string, std::int64_t> counts = co_await database_.read(store::sandboxes_by_node);
    co_return std::vector<NodeStatus>{{own, node_->runtimes.empty() ? "starting" : "ready", node_->placement,
                                       limit_mib(), committed_mib_, counts[own.id]}};
}

Task<> LocalFleet::steer(Caller /*caller*/, std::string node, NodeVerb verb, DrainMode /*mode*/) {
    if (node != local_node) throw Error(Code::not_found, "there is no node " + quote(node));
    throw Error(Code::conflict,
                "cannot " + name_of(verb) + " a single server's own worker: `berth down` suspends its sandboxes");
}

}  // namespace berth::control
