// Switches a sandbox's row over to what an operation has made, in one transaction.
#pragma once

#include "control/execution/staging.hpp"

namespace berth::control {

class Committer {
public:
    using Mutation = std::function<void(store::Sql&, Sandbox&)>;

    /// An operation that has something to remove afterwards ends only then.
    enum class Then : std::uint8_t { finish, clean_up };

    Committer(Context& context, Transition& transition, Staging& staging)
        : context_(context), transition_(transition), staging_(staging) {}

    /// Uploads the new snapshots, stores `next` and `mutation`, and then gives each new VM its network.
    Task<> commit(Then then = Then::finish, Mutation mutation = nullptr);

    /// Within the commit, for the VM of another sandbox.
    void apply_policy_after(store::Sql& sql, const Sandbox& sandbox);

    /// Within a transaction. Throws if the operation's work has become void. Returns the sandbox as it is now, because
    /// activity and timeouts are written outside of operations.
    Sandbox require_current(store::Sql& sql) const;

    /// Ends an operation that the commit has not ended.
    Task<> finish(std::optional<Error> failure);

private:
    void apply(Sandbox& sandbox, Timestamp time) const;

    Context& context_;
    Transition& transition_;
    Staging& staging_;

    /// Read in the commit's transaction, so that no change to a profile can fall between the two, and applied after it.
    std::map<VmId, EffectivePolicy> policies_;
};

}  // namespace berth::control
