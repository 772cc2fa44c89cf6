// Where workers connect. A worker runs hostile guests, so it is given what its own sandboxes need and nothing else.
#pragma once

#include <deque>

#include "cluster/trust.hpp"
#include "control/cluster/placement.hpp"

namespace berth::control {

/// What a change of any node's row is a change of.
constexpr const char* nodes_topic = "nodes";

class Gate {
public:
    struct Options {
        std::string join_token;
        Millis lease{};
    };

    /// `inspect` is told of a node whose stock should be looked at.
    Gate(const Executor& executor, Fd listener, FleetServices services, RemoteNodes& nodes, Options options,
         std::function<void(std::shared_ptr<cluster::RemoteNode>)> inspect);

    Task<> run();
    void close();

    /// Brings what this replica knows of a node up to date with its row.
    std::shared_ptr<cluster::RemoteNode> note(const Node& row);
    /// Notes the row only if the node is new to this replica.
    std::shared_ptr<cluster::RemoteNode> node_of(const Node& row);

    /// Tells the workers that have a copy, and those that turn out to have one.
    void drop_snapshot(const SnapshotId& id);

private:
    struct Visitor;

    Task<> attend(Fd socket);
    Task<cluster::Parcel> answer(std::shared_ptr<Visitor> visitor, std::string call, cluster::Parcel arguments);
    void take_notice(const Visitor& visitor, const std::string& name, const json::value& body);
    Task<cluster::JoinReply> join(std::string binding, cluster::JoinRequest request);
    Task<cluster::Welcome> greet(std::shared_ptr<Visitor> visitor, std::int64_t version);
    Task<cluster::RenewReply> renew(std::string node, cluster::RenewRequest request);
    Task<Grant> grant_for(std::shared_ptr<cluster::RemoteNode> node, SandboxId sandbox, bool for_secrets);

    Executor executor_;
    AsyncFd listener_;
    FleetServices services_;
    RemoteNodes& nodes_;
    Options options_;
    std::function<void(std::shared_ptr<cluster::RemoteNode>)> inspect_;
    cluster::Authority authority_;
    cluster::TlsContext tls_;
    Threads looking_{1};
    RateBudget complaints_{10, 1};
    std::list<cluster::Wire*> strangers_;  ///< Those that have not been greeted, oldest first.
    std::set<SnapshotId> dropped_;
    std::deque<SnapshotId> drop_order_;
};

}  // namespace berth::control
