// Names that work under way holds. In a cluster they are rows too, which last no longer than their replica's lease.
#pragma once

#include "cluster/tenure.hpp"
#include "control/changes.hpp"
#include "store/database.hpp"

namespace berth::control {

/// A claim ends when the result goes away, which is a change of its name.
class Claims {
public:
    Claims(store::Database& database, Changes& changes, TaskGroup& tasks)
        : database_(database), changes_(changes), tasks_(tasks) {}

    /// Its `replica` is 0 on a single server.
    cluster::Tenure tenure;
    bool shared() const { return tenure.replica != 0; }

    /// Nothing if anybody else still has it at the deadline.
    Task<std::optional<ScopeExit>> take(std::string name, Deadline deadline = {});

    /// Beside any others.
    Task<ScopeExit> share(std::string name);

    /// False if somebody still has it at the deadline.
    Task<bool> await_free(std::string name, Deadline deadline);

private:
    ScopeExit hold(const std::string& name);
    Task<> drop(std::string name);

    store::Database& database_;
    Changes& changes_;
    TaskGroup& tasks_;
    std::map<std::string, int> held_;
};

}  // namespace berth::control
