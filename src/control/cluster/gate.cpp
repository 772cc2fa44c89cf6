#include "control/cluster/gate.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/crypto.hpp"
#include "base/log.hpp"
#include "control/cluster/leases.hpp"
#include "control/egress.hpp"
#include "control/grants.hpp"
#include "storage/objects/snapshot_store.hpp"

namespace berth::control {
namespace {

constexpr auto stranger_time = 10s;
constexpr std::size_t stranger_bytes = 4 * kib;
constexpr std::size_t max_description = 32 * kib;
constexpr std::size_t max_dropped = 4096;
constexpr std::size_t max_strangers = 512;
constexpr std::size_t max_nodes = 10'000;

/// Above the longest that a worker can be set to ask for.
constexpr auto longest_intermediate = 40 * 24h;

Node leased_node(store::Sql& sql, const std::string& id) {
    Node node = known_node(sql, id);
    if (node.lost) throw Error(Code::forbidden, "the worker has no lease");
    return node;
}

}  // namespace

struct Gate::Visitor {
    std::weak_ptr<cluster::Wire> wire;
    std::optional<std::string> name;  ///< That of its certificate.
    std::string binding;
    ScopeExit stranger;
    std::shared_ptr<cluster::RemoteNode> node;  ///< Once it has been greeted.
};

Gate::Gate(const Executor& executor, Fd listener, FleetServices services, RemoteNodes& nodes, Options options,
           std::function<void(std::shared_ptr<cluster::RemoteNode>)> inspect)
    : executor_(executor),
      listener_(executor, std::move(listener)),
      services_(services),
      nodes_(nodes),
      options_(std::move(options)),
      inspect_(std::move(inspect)),
      authority_(sha256(services.secrets.token_for("cluster CA"))),
      tls_(authority_.server_context()) {}

Task<> Gate::run() {
    while (co_await listener_.wait_readable(never)) {
        Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        const bool accepted = static_cast<bool>(socket);
        if (accepted) services_.context.background.spawn("attend to a worker", attend(std::move(socket)));
        co_await sleep_for(accepted ? 0ms : 50ms);
    }
}

void Gate::close() {
    listener_.close();
    for (const auto& [id, node] : nodes_) {
        if (node->wire) node->wire->close("the server is shutting down");
    }
}

std::shared_ptr<cluster::RemoteNode> Gate::note(const Node& row) {
    std::shared_ptr<cluster::RemoteNode>& node = nodes_[row.id];
    if (!node) node = std::make_shared<cluster::RemoteNode>(services_.context.claims.tenure);
    if (row.epoch < node->row.epoch) return node;
    // Which also ends the calls that it has not answered.
    if (node->wire && (row.terminated || (row.lost && !node->row.lost))) node->wire->close("it has been given up");
    node->row = row;
    node->changed.notify_all();
    return node;
}

std::shared_ptr<cluster::RemoteNode> Gate::node_of(const Node& row) {
    return nodes_.contains(row.id) ? nodes_.at(row.id) : note(row);
}

Task<> Gate::attend(Fd socket) {
    const int on = 1;
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    const auto wire =
        std::make_shared<cluster::Wire>(executor_, tls_.get(), std::move(socket), http::TlsSocket::Side::server);
    const ScopeExit hang_up([&] { wire->close("it has had its time"); });
    if (strangers_.size() >= max_strangers) {
        const auto oldest = std::ranges::find(strangers_, false, &cluster::Wire::closed);
        if (oldest != strangers_.end()) (*oldest)->close("too many are connecting");
    }
    ScopeExit stranger([this, place = strangers_.insert(strangers_.end(), wire.get())] { strangers_.erase(place); });
    const Deadline deadline = after(stranger_time);
    if (co_await attempt(wire->shake_hands(deadline))) co_return;

    const auto visitor = std::make_shared<Visitor>(wire, wire->peer_name(), wire->binding());
    visitor->stranger = std::move(stranger);
    const ScopeExit leave([&] { visitor->stranger.run(); });
    wire->start(
        {stranger_bytes, 1, stranger_time, stranger_bytes},
        {std::bind_front(&Gate::answer, this, visitor),
         [this, visitor](const std::string& name, const json::value& body) { take_notice(*visitor, name, body); }});
    co_await wire->wait_closed(deadline);
    if (visitor->node) co_await wire->wait_closed();
}

Task<cluster::JoinReply> Gate::join(std::string binding, cluster::JoinRequest request) {
    if (!secrets_equal(request.proof, cluster::join_proof(options_.join_token, "worker", binding))) {
        if (complaints_.take(now()))
            log::warn("a worker that calls itself " + quote(request.name) + " has the wrong join token");
        throw Error(Code::unauthorized, "the join token is not this cluster's");
    }
    const auto sees_mark = [&] {
        storage::Bucket& bucket = services_.context.vault.objects().bucket();
        return is_lower_hex(request.mark) && bucket.get(cluster::marks + request.mark);
    };
    if (!request.mark.empty() && !co_await looking_.run(sees_mark))
        throw Error(Code::failed_precondition, "this worker's object-store is not the one that the replicas use");
    const Node node{.id = new_uuid(),
                    .name = printable(request.name, 100),
                    .lease = options_.lease,
                    .joined_at = now(),
                    .seen_at = now()};
    cluster::JoinReply reply = authority_.admit(node.id, request.public_key);
    co_await services_.context.database.write([&](store::Sql& sql) {
        if (store::count_nodes(sql) >= max_nodes)
            throw Error(Code::conflict, "the cluster has too many nodes: terminate the lost ones");
        store::put(sql, node);
    });
    log::info("the worker " + node.name + " has joined, as node " + node.id);
    reply.guest_root = services_.egress.root_certificate();
    reply.proof = cluster::join_proof(options_.join_token, "replica", binding);
    co_return reply;
}

Task<cluster::Welcome> Gate::greet(std::shared_ptr<Visitor> visitor, std::int64_t version) {
    if (version != cluster::protocol)
        throw Error(Code::failed_precondition, "the worker speaks version " + std::to_string(version) +
                                                   " of the cluster's protocol, and this replica " +
                                                   std::to_string(cluster::protocol));
    const std::string id = visitor->name.value_or("");
    const Node row = co_await services_.context.database.read([&](store::Sql& sql) { return known_node(sql, id); });
    const std::shared_ptr<cluster::Wire> wire = visitor->wire.lock();
    if (wire->closed() || listener_.get() < 0) throw cluster::unreachable("the server is shutting down");
    cluster::RemoteNode& node = *(visitor->node = node_of(row));
    if (node.wire && node.wire != wire) node.wire->close("another connection has replaced it");
    visitor->stranger.run();
    wire->set_limits({4 * mib, 2 * cluster::max_gateway_calls, cluster::patience_for(options_.lease)});
    node.wire = wire;
    node.status = {};
    co_return cluster::Welcome{node.tenure.replica, options_.lease, {node.jobs.begin(), node.jobs.end()}};
}

void Gate::drop_snapshot(const SnapshotId& id) {
    for (const auto& [name, node] : nodes_) {
        if (node->wire && (node->cached.contains(id) || !node->jobs.empty()))
            node->wire->notify("drop_snapshot", to_json(id));
    }
    // A worker may have made or fetched it since it last said what it has, or be out of reach for a while.
    if (dropped_.insert(id).second) drop_order_.push_back(id);
    if (drop_order_.size() <= max_dropped) return;
    dropped_.erase(drop_order_.front());
    drop_order_.pop_front();
}

void Gate::take_notice(const Visitor& visitor, const std::string& name, const json::value& body) {
    if (!visitor.node) return;
    cluster::RemoteNode& node = *visitor.node;
    if (to_text(body).size() > max_description) throw Error(Code::too_large, "a notice is too long");
    if (name == "trouble") inspect_(visitor.node);
    if (name == "cache") {
        const auto ids = from_json<std::vector<SnapshotId>>(body);
        node.cached = {ids.begin(), ids.end()};
        for (const SnapshotId& id : node.cached) {
            if (node.wire && dropped_.contains(id)) node.wire->notify("drop_snapshot", to_json(id));
        }
    }
    if (name != "status") return;
    const std::int64_t before = std::exchange(node.status, from_json<cluster::Status>(body)).epoch;
    for (std::int64_t* amount : {&node.status.memory_mib, &node.status.committed_mib, &node.status.spare_mib})
        *amount = std::clamp<std::int64_t>(*amount, 0, 1024 * gib);
    if (std::optional<worker::NodeInfo> info = std::exchange(node.status.node, std::nullopt)) {
        info->placement.node_id = node.row.id;
        node.info = std::make_shared<const worker::NodeInfo>(std::move(*info));
    } else {
        node.info.reset();
    }
    node.changed.notify_all();
    if (node.status.epoch != before) inspect_(visitor.node);
}

Task<cluster::RenewReply> Gate::renew(std::string node, cluster::RenewRequest request) {
    Context& context = services_.context;
    std::vector<Sandbox> changed;
    Node row;
    bool was_leaving = false;
    cluster::RenewReply reply = co_await context.database.write([&](store::Sql& sql) {
        row = known_node(sql, node);
        was_leaving = row.leaving;
        // One that has had a longer lease may still be counting on it.
        row.lease =
            request.holdings && row.epoch == request.epoch ? options_.lease : std::max(row.lease, options_.lease);
        return renew_lease(sql, row, request, changed);
    });
    note(row);
    for (const Sandbox& sandbox : changed) context.announce(sandbox);
    if (request.holdings || row.leaving != was_leaving) context.changes.notify(nodes_topic);
    co_return reply;
}

Task<Grant> Gate::grant_for(std::shared_ptr<cluster::RemoteNode> node, SandboxId sandbox, bool for_secrets) {
    std::optional<Grant> stored = co_await services_.context.database.read([&, id = node->row.id](store::Sql& sql) {
        const Node row = for_secrets ? leased_node(sql, id) : known_node(sql, id);
        const std::optional<Sandbox> found = store::find_sandbox(sql, sandbox);
        const bool is_there = found && !found->vm.empty() && found->placement.node_id == row.id;
        return is_there && (found->resident() || !for_secrets) ? std::optional(grant_of(sql, *found)) : std::nullopt;
    });
    if (stored) co_return std::move(*stored);
    // The newest, which is that of a VM which is starting.
    const auto [first, end] = node->guests.equal_range(sandbox);
    if (first == end) throw Error(Code::forbidden, "the sandbox " + sandbox.str() + " is not on this worker");
    co_return std::prev(end)->second;
}

Task<cluster::Parcel> Gate::answer(std::shared_ptr<Visitor> visitor, std::string call, cluster::Parcel arguments) {
    using cluster::Parcel;
    // Bounded, since each `{}` of a list becomes a whole record.
    const json::value body = parse_untrusted_json(to_text(std::exchange(arguments.body, nullptr)));
    Egress& egress = services_.egress;
    if (call == "join" && !visitor->name)
        co_return Parcel{to_json(co_await join(visitor->binding, from_json<cluster::JoinRequest>(body)))};
    if (call == "hello" && visitor->name)
        co_return Parcel{to_json(co_await greet(visitor, from_json<std::int64_t>(body)))};
    if (!visitor->node)
        throw Error(Code::unauthorized, "only a worker that has joined and said hello can call " + quote(call));
    if (call == "renew")
        co_return Parcel{to_json(co_await renew(visitor->node->row.id, from_json<cluster::RenewRequest>(body)))};
    if (call == "sign_intermediate") {
        co_await services_.context.database.read(
            [&, id = visitor->node->row.id](store::Sql& sql) { leased_node(sql, id); });
        const Timestamp until = std::clamp(from_json<Timestamp>(body.at(1)), now(), now() + longest_intermediate);
        co_return Parcel{to_json(co_await egress.sign_intermediate(from_json<std::string>(body.at(0)), until))};
    }
    if (call == "use_secrets") {
        auto request = from_json<cluster::SecretsRequest>(body);
        const EgressRules rules(co_await grant_for(visitor->node, request.sandbox, true), {});
        if (const std::optional<std::string> objection = rules.vet(request.use))
            throw Error(Code::forbidden, "the sandbox's policy does not allow " + *objection);
        co_return Parcel{to_json(
            co_await egress.use_secrets(Egress::Subject::of(rules.grant()), std::move(request.use), request.flood))};
    }
    if (call == "granted_secrets") {
        Grant grant = co_await grant_for(visitor->node, from_json<SandboxId>(body), true);
        co_return Parcel{to_json(co_await egress.granted_secrets(std::move(grant)))};
    }
    if (call != "record") throw Error(Code::not_found, "the replica has no call " + quote(call));
    auto request = from_json<cluster::RecordRequest>(body);
    network::vet_records(request.records);
    const Grant grant = co_await grant_for(visitor->node, request.sandbox, false);
    co_await egress.record(Egress::Subject::of(grant), std::move(request.records));
    co_return Parcel();
}

}  // namespace berth::control
