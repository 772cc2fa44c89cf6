#include "control/cluster/inspection.hpp"

#include "cluster/remote_worker.hpp"
#include "control/operations.hpp"
#include "store/cluster_queries.hpp"

namespace berth::control {
namespace {

using Lodgers = std::map<VmId, store::Lodger>;

enum class Remedy : std::uint8_t { none, destroy, stop, govern };

Remedy remedy_for(const cluster::StockItem& item, const Lodgers& lodgers) {
    if (item.in_use) return Remedy::none;
    const auto lodger = lodgers.find(item.vm);
    if (lodger == lodgers.end()) return Remedy::destroy;
    if (!item.alive) return Remedy::none;
    if (!lodger->second.generation) return Remedy::stop;
    return item.governed ? Remedy::none : Remedy::govern;
}

/// As an operation, so that it cannot undo a later change of the policy.
void queue_govern(store::Sql& sql, const SandboxId& id) {
    const std::optional<Sandbox> sandbox = store::find_sandbox(sql, id);
    const auto governs = [](const Operation& queued) { return queued.input.patch.network && queued.input.automatic; };
    if (sandbox && std::ranges::none_of(store::unfinished_operations(sql, id), governs))
        enqueue(sql, *sandbox, Action::update, {.patch = {.network = NetworkPatch()}, .automatic = true});
}

}  // namespace

Task<> inspect(FleetServices services, std::shared_ptr<cluster::RemoteNode> node) {
    store::Database& database = services.context.database;
    const std::string id = node->row.id;
    // A VM that a row named before the stock was taken must be in it.
    const Lodgers before = co_await database.read([&](store::Sql& sql) { return store::lodgers_of(sql, id); });
    cluster::RemoteWorker worker(node);
    std::map<VmId, cluster::StockItem> stock;
    for (cluster::StockItem& item : co_await worker.stock()) stock[item.vm] = item;

    services.pools.drop_if(
        [&](const Site&, const VmId& vm) { return stock.contains(vm) && !stock.at(vm).death.empty(); });
    for (const auto& [vm, lodger] : before) {
        const cluster::StockItem item = stock.contains(vm) ? stock.at(vm) : cluster::StockItem();
        if (lodger.generation && !item.alive && !item.in_use)
            services.operations.report_death(
                lodger.sandbox,
                {vm, item.death.empty() ? "its VM has ended" : printable(item.death, 2000), lodger.generation});
    }
    std::erase_if(stock, [&](const auto& entry) { return remedy_for(entry.second, before) == Remedy::none; });
    if (stock.empty()) co_return;

    // As a write, so that it comes after the commit of any job that had ended by then.
    const Lodgers since = co_await database.write([&](store::Sql& sql) {
        const std::optional<Node> row = store::find_node(sql, id);
        if (!row || row->epoch != worker.epoch()) throw cluster::stale_epoch();
        Lodgers lodgers = store::lodgers_of(sql, id);
        for (const auto& [vm, item] : stock) {
            if (remedy_for(item, lodgers) == Remedy::govern) queue_govern(sql, lodgers.at(vm).sandbox);
        }
        return lodgers;
    });
    for (const auto& [vm, item] : stock) {
        const Remedy remedy = remedy_for(item, since);
        if (remedy == Remedy::govern) services.operations.kick(since.at(vm).sandbox);
        if (remedy == Remedy::destroy || remedy == Remedy::stop) co_await worker.reap(item, remedy == Remedy::stop);
    }
}

}  // namespace berth::control
