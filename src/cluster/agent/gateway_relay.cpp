#include "cluster/agent/gateway_relay.hpp"

namespace berth::cluster {
namespace {

constexpr auto gateway_call_time = 15s;

}  // namespace

/// It tries each replica, since only the one that runs a build or an operation knows of a sandbox that has no row on
/// this worker yet.
template <class Result, class... Parameters>
Task<Result> GatewayRelay::ask_any(Call<Result(Parameters...)> call, Repeatable repeatable,
                                   std::type_identity_t<Parameters>... arguments) {
    const Deadline deadline = clock_.after(gateway_call_time);
    const ScopeExit turn = co_await turns_.acquire();
    Error failure = unreachable("no replica has answered");
    for (const std::shared_ptr<Connection>& connection : links_.connections()) {
        if (clock_.has_passed(deadline)) break;
        try {
            co_return co_await connection->call(call, deadline, arguments...);
        } catch (const Error& error) {
            if (repeatable == Repeatable::no && error.is(Reason::node_unreachable)) throw;
            if (failure.is(Reason::node_unreachable)) failure = error;
        }
    }
    throw Error(failure);
}

Task<std::string> GatewayRelay::sign_intermediate(std::string public_key, Timestamp expires_at) {
    return ask_any(to_replica::sign_intermediate, Repeatable::yes, std::move(public_key), expires_at);
}

Task<SecretValues> GatewayRelay::use_secrets(Subject subject, SecretUse use, bool flood) {
    // Each use counts towards the secret's limit, and is audited.
    return ask_any(to_replica::use_secrets, Repeatable::no, {std::move(subject.sandbox), std::move(use), flood});
}

Task<std::vector<GrantedSecret>> GatewayRelay::granted_secrets(EffectivePolicy effective) {
    return ask_any(to_replica::granted_secrets, Repeatable::yes, std::move(effective.sandbox));
}

Task<> GatewayRelay::record(Subject subject, std::vector<AuditRecord> records) {
    // A VM that has been cut off belongs to no sandbox. A record that is stored twice is better than one that is lost.
    if (!subject.sandbox.empty())
        co_await ask_any(to_replica::record, Repeatable::yes, {subject.sandbox, std::move(records)});
}

}  // namespace berth::cluster
