// Names that work under way holds. Among peers they are rows too, which last no longer than their replica's lease.
#pragma once

#include "cluster/replica_lease.hpp"
#include "control/core/context.hpp"

namespace berth::control {

/// A claim ends when the result goes away, which counts as a change of its name.
class Claims {
public:
    Claims(Context& context, const cluster::ReplicaLease& lease)
        : context_(context), lease_(lease), has_rows_(context.capabilities.peers) {}

    /// Nothing if anybody else still has it at the deadline.
    Task<std::optional<ScopeExit>> take(std::string name, Deadline deadline = {});

    /// Beside any others.
    Task<ScopeExit> share(std::string name);

    /// False if somebody still has it at the deadline.
    Task<bool> await_free(std::string name, Deadline deadline);

    // Within a transaction, and towards other replicas alone: the caller keeps this replica's own tasks apart.
    bool take_row(store::Sql& sql, const std::string& name) const;
    void drop_row(store::Sql& sql, const std::string& name) const;
    bool has_row(store::Sql& sql, const std::string& name) const;

    /// Until when no other replica can take this one's claims over.
    Deadline certain_until() const { return lease_.until; }

private:
    ScopeExit hold(const std::string& name);
    Task<> drop(std::string name);

    Context& context_;
    const cluster::ReplicaLease& lease_;
    bool has_rows_;
    std::map<std::string, int> held_;
};

}  // namespace berth::control
