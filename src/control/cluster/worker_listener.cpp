#include "control/cluster/worker_listener.hpp"

#include "control/cluster/leases.hpp"
#include "control/fleet/capacity_queue.hpp"

namespace berth::control {
namespace {

namespace calls = cluster::to_replica;

constexpr auto stranger_time = 10s;
constexpr std::size_t stranger_bytes = 4 * kib;
constexpr std::size_t max_strangers = 512;

/// It fits the lists of about 50,000 VMs.
constexpr std::size_t max_message = 8 * mib;
constexpr std::size_t max_description = 32 * kib;
constexpr std::size_t max_cached = 1024;
constexpr std::size_t max_call_values = 40'000;
constexpr std::size_t max_renewal_values = 120'000;

/// The policies of a remote worker's VMs travel in one message.
constexpr std::size_t max_policies = 8 * mib;

void take_status(cluster::WorkerNode& node, const json::value& body, bool is_remote) {
    // Before it is decoded, since each `{}` of a list would become a whole record.
    if (const json::value* description = body.as_object().if_contains("node");
        is_remote && description != nullptr && to_text(*description).size() > max_description)
        throw Error(Code::too_large, "the worker has described itself at too great a length");
    const std::int64_t before = std::exchange(node.status, from_json<cluster::Status>(body)).fencing_token;
    cluster::Status& status = node.status;
    for (std::int64_t* amount : {&status.memory_mib, &status.committed_mib, &status.spare_mib})
        *amount = std::clamp<std::int64_t>(*amount, 0, 1024 * gib);
    if (status.lack) status.lack->message = printable(status.lack->message, 2000);
    // A remote worker that claimed originals would be told of every organization's snapshots.
    status.holds_originals = status.holds_originals && !is_remote;
    if (std::optional<worker::NodeInfo> info = std::exchange(status.node, std::nullopt)) {
        info->placement.node_id = node.row.id;
        info->base.created_at = std::clamp<Timestamp>(info->base.created_at, 0, node.clock.now());
        node.info = std::make_shared<const worker::NodeInfo>(std::move(*info));
    } else {
        node.info.reset();
    }
    node.inspection_wanted = node.inspection_wanted || status.fencing_token != before;
}

}  // namespace

struct WorkerListener::Session {
    std::weak_ptr<cluster::Connection> connection;
    std::optional<std::string> name;  ///< That of the worker's certificate.
    std::string binding;
    ScopeExit stranger;
    std::shared_ptr<cluster::WorkerNode> node;  ///< Once it has been greeted.
    Semaphore renewing{1};  ///< Renewals go ahead of other writes, so one worker must not be able to fill that queue.
};

void WorkerListener::accept(std::shared_ptr<cluster::Connection> connection) {
    closed_ ? connection->close("the server is shutting down")
            : context_.tasks.spawn("attend to a worker", attend(std::move(connection)));
}

void WorkerListener::close() {
    closed_ = true;
    for (const auto& [id, node] : fleet_.known()) {
        if (node->connection) node->connection->close("the server is shutting down");
    }
}

Task<> WorkerListener::attend(std::shared_ptr<cluster::Connection> connection) {
    const auto session = std::make_shared<Session>(connection);
    const ScopeExit hang_up([&] {
        connection->close("it has had its time");
        session->stranger.run();
        // The connection's handlers keep the session, and the node keeps the connection.
        if (!session->node) return;
        if (session->node->connection == connection) session->node->connection.reset();
        session->node->changed.notify_all();
    });
    if (strangers_.size() >= max_strangers) {
        const auto oldest = std::ranges::find(strangers_, false, &cluster::Connection::closed);
        if (oldest != strangers_.end()) (*oldest)->close("too many are connecting");
    }
    session->stranger =
        ScopeExit([this, place = strangers_.insert(strangers_.end(), connection.get())] { strangers_.erase(place); });
    const Deadline deadline = context_.clock.after(stranger_time);
    if (co_await attempt(connection->shake_hands(deadline))) co_return;

    session->name = connection->peer_name();
    session->binding = connection->binding();
    connection->start(
        context_.tasks, {stranger_bytes, 1, stranger_time, stranger_bytes},
        {std::bind_front(&WorkerListener::answer, this, session),
         [this, session](const std::string& name, const json::value& body) { take_notice(*session, name, body); }});
    co_await connection->wait_closed(deadline);
    if (session->node) co_await connection->wait_closed(never);
}

Task<cluster::Welcome> WorkerListener::greet(std::shared_ptr<Session> session, std::int64_t version) {
    if (version != cluster::protocol)
        throw Error(Code::failed_precondition, "the worker speaks version " + std::to_string(version) +
                                                   " of the cluster's protocol, and this replica " +
                                                   std::to_string(cluster::protocol));
    const std::string id = session->name.value_or("");
    const Node row = co_await context_.database.read([&](store::Sql& sql) { return known_node(sql, id); });
    const std::shared_ptr<cluster::Connection> connection = session->connection.lock();
    if (!connection || connection->closed() || closed_) throw cluster::unreachable("the server is shutting down");
    if (session->node) throw Error(Code::conflict, "the worker has said hello already");
    cluster::WorkerNode& node = *(session->node = fleet_.note(row));
    if (node.connection) node.connection->close("another connection has replaced it");
    session->stranger.run();
    connection->set_limits({max_message, 2 * cluster::max_gateway_calls, cluster::patience_for(lease_)});
    node.connection = connection;
    node.status = {};
    context_.tasks.spawn("inspect " + row.name, reconciler_.watch(session->node, connection));
    co_return cluster::Welcome{node.lease.replica, lease_, {node.jobs.begin(), node.jobs.end()}};
}

void WorkerListener::take_notice(const Session& session, const std::string& name, const json::value& body) {
    if (!session.node) return;
    cluster::require_few_values(body, max_call_values);
    cluster::WorkerNode& node = *session.node;
    if (name == calls::status.name) {
        take_status(node, body, context_.capabilities.remote_workers);
        relief_.consider(session.node);
        context_.changes.receive(room_topic);
    }
    if (name == calls::trouble.name) node.inspection_wanted = true;
    if (const auto vm = cluster::notice_as(calls::admitted, name, body)) node.unbook(*vm);
    if (const auto ids = cluster::notice_as(calls::cache, name, body)) {
        if (ids->size() > max_cached) throw Error(Code::too_large, "a notice is too long");
        fleet_.note_cached(node, *ids);
    }
    node.changed.notify_all();
}

Task<cluster::RenewReply> WorkerListener::renew(std::string node, cluster::RenewRequest request) {
    Node row;
    bool was_leaving = false;
    cluster::RenewReply reply = co_await context_.database.write_ahead([&](store::Sql& sql) {
        row = known_node(sql, node);
        was_leaving = row.leaving;
        // A worker that has had a longer lease may still be counting on it.
        row.lease =
            request.holdings && row.fencing_token == request.fencing_token ? lease_ : std::max(row.lease, lease_);
        cluster::RenewReply answer =
            renew_lease(sql, row, request, context_.capabilities.remote_workers ? max_policies : SIZE_MAX);
        if (context_.capabilities.peers) answer.roster = {store::newest_replica(sql), store::all_replicas(sql)};
        return answer;
    });
    for (Replica& member : reply.roster.members) member.pools.clear();
    fleet_.note(row);
    if (request.holdings || row.leaving != was_leaving) context_.changes.notify(nodes_topic);
    co_return reply;
}

Task<json::value> WorkerListener::answer(std::shared_ptr<Session> session, std::string call, json::value arguments) {
    cluster::require_few_values(arguments, call == calls::renew.name ? max_renewal_values : max_call_values);
    if (call == calls::join.name && !session->name && enrol)
        co_return co_await cluster::answer_as(calls::join, std::move(arguments),
                                              std::bind_front(enrol, session->binding));
    if (call == calls::hello.name && session->name)
        co_return co_await cluster::answer_as(calls::hello, std::move(arguments),
                                              std::bind_front(&WorkerListener::greet, this, session));
    if (!session->node)
        throw Error(Code::unauthorized, "only a worker that has joined and said hello can call " + quote(call));
    if (call == calls::renew.name) {
        const ScopeExit turn = co_await session->renewing.acquire();
        if (session->node->connection != session->connection.lock())
            throw cluster::unreachable("the connection has ended");
        co_return co_await cluster::answer_as(calls::renew, std::move(arguments),
                                              std::bind_front(&WorkerListener::renew, this, session->node->row.id));
    }
    const std::string& node = session->node->row.id;
    if (call == calls::claim_base.name)
        co_return co_await cluster::answer_as(calls::claim_base, std::move(arguments),
                                              std::bind_front(&SharedBases::claim, &bases_, node));
    if (call == calls::publish_base.name)
        co_return co_await cluster::answer_as(calls::publish_base, std::move(arguments),
                                              std::bind_front(&SharedBases::publish, &bases_, node));
    co_return co_await gateways_.answer(session->node, std::move(call), std::move(arguments));
}

}  // namespace berth::control
