#include "control/egress.hpp"

#include "control/grants.hpp"

namespace berth::control {
namespace {

constexpr auto apply_time = 60s;

}  // namespace

void Egress::start() { context_.background.spawn("expire audit records", keep_tidy()); }

Task<> Egress::keep_tidy() {
    const Millis retention = context_.options.audit_retention;
    while (context_.phase < Phase::draining) {
        bool more = false;
        const auto purge = [&](store::Sql& sql) { more = store::purge_audit(sql, now() - retention); };
        co_await logged(context_.database.write(purge, store::Commit::relaxed));
        co_await sleep_for(more ? Millis(100) : std::min<Millis>(retention, 10min));
    }
}

Task<std::string> Egress::sign_intermediate(std::string public_key, Timestamp expires_at) {
    co_return secrets_.sign_intermediate(public_key, expires_at);
}

Task<SecretValues> Egress::use_secrets(Subject subject, SecretUse use, bool flood) {
    return secrets_.use(std::move(subject), std::move(use), flood);
}

Task<> Egress::record(Subject subject, std::vector<AuditRecord> records) {
    co_await context_.database.write([&](store::Sql& sql) {
        std::set<AuditKind> kinds;
        for (AuditRecord& record : records) {
            kinds.insert(record.kind);
            record.sandbox = subject.sandbox;
            store::append_audit(sql, subject.org, subject.scope, record);
        }
        for (const AuditKind kind : kinds)
            store::trim_audit(sql, subject.sandbox, kind, context_.options.audit_max_records);
    });
    for (const AuditRecord& record : records) context_.metrics.count(record);
}

Task<std::vector<AuditRecord>> Egress::audit(Caller caller, store::AuditFilter filter) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::list_audit(sql, caller, filter); });
}

Task<Grant> Egress::grant(Caller caller, SandboxId id) {
    co_return co_await context_.database.read(
        [&](store::Sql& sql) { return grant_of(sql, store::get_sandbox(sql, caller, id)); });
}

Task<Grant> Egress::preview(Caller caller, SandboxSpec spec, NetworkPatch network) {
    caller.require_scope(spec.network.scope);
    co_return co_await context_.database.read([&](store::Sql& sql) {
        Sandbox sandbox{.org = caller.org, .spec = spec};
        sandbox.spec.network = settle_network(sql, caller, sandbox, network);
        return grant_of(sql, sandbox);
    });
}

Decision Egress::decide(Grant grant, const Flow& flow) const {
    return EgressRules(std::move(grant), network::current_perimeter(context_.options.perimeter)).decide(flow);
}

Task<std::vector<EgressProfile>> Egress::profiles(Caller caller) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::list_profiles(sql, caller); });
}

Task<> Egress::set_profile(Caller caller, std::string name, std::optional<EgressProfile> profile) {
    context_.require_open();
    std::vector<Operation> updates;
    co_await context_.database.write([&](store::Sql& sql) {
        if (profile) {
            store::put(sql, caller, *profile);
        } else if (store::find_profile(sql, caller, name)) {
            store::erase_profile(sql, caller, name);
        } else {
            throw Error(Code::not_found, "there is no egress profile " + quote(name));
        }
        const std::string rules =
            profile ? summary_of({.allow = profile->allow, .exemptions = profile->exemptions}) : "deleted";
        audit_operator(sql, caller, "profile " + name, rules);
        // One that is about to run reads the profile when it does.
        for (const Sandbox& sandbox : store::all_sandboxes(sql)) {
            if (sandbox.org == caller.org && sandbox.resident() &&
                std::ranges::count(sandbox.spec.network.profiles, name) != 0)
                updates.push_back(
                    enqueue(sql, sandbox, Action::update,
                            {.patch = {.network = NetworkPatch()}, .automatic = true, .actor = caller.key_id}));
        }
    });
    for (const Operation& update : updates) operations_.kick(update.sandbox);
    const Deadline deadline = after(apply_time);
    for (const Operation& update : updates) {
        const Operation outcome = co_await operations_.await(caller, update.id, deadline);
        if (!outcome.finished() || (outcome.failure && describe(outcome.failure->to_error().code()).retryable))
            throw Error(Code::service_unavailable,
                        "the change is stored, but " + update.sandbox.str() + " is busy and has yet to get it");
    }
}

}  // namespace berth::control
