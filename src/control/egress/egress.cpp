#include "control/egress/egress.hpp"

#include "control/policy/effective_policy.hpp"
#include "model/egress/obstacles.hpp"

namespace berth::control {
namespace {

constexpr auto apply_time = 60s;
constexpr std::int64_t max_records_read = 50'000;

}  // namespace

void Egress::start() { context_.tasks.spawn("expire audit records", keep_tidy()); }

Task<> Egress::keep_tidy() {
    const Millis retention = options_.audit_retention;
    while (context_.phase.get() < Phase::draining) {
        bool more = false;
        const auto purge = [&](store::Sql& sql) { more = store::purge_audit(sql, context_.clock.now() - retention); };
        co_await logged(context_.database.write(purge, store::Commit::relaxed));
        co_await sleep_for(more ? Millis(100) : std::min<Millis>(retention, 10min));
    }
}

Task<> Egress::record(network::ControlServices::Subject subject, std::vector<AuditRecord> records) {
    co_await context_.database.write_ahead([&](store::Sql& sql) {
        for (AuditRecord& record : records) {
            record.sandbox = subject.sandbox;
            store::append_audit(sql, subject.org, subject.scope, record, options_.audit_max_records);
        }
    });
    for (const AuditRecord& record : records) metrics_.count(record);
}

Task<std::vector<AuditRecord>> Egress::audit(Caller caller, store::AuditFilter filter) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::list_audit(sql, caller, filter); });
}

Task<std::map<SandboxId, std::string>> Egress::sandbox_names(Caller caller, const std::vector<AuditRecord>& records) {
    std::set<SandboxId> ids;
    for (const AuditRecord& record : records) ids.insert(record.sandbox);
    ids.erase(SandboxId());
    if (ids.empty()) co_return std::map<SandboxId, std::string>();
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::sandbox_names(sql, caller, ids); });
}

Task<EffectivePolicy> Egress::effective_policy(Caller caller, SandboxId id) {
    co_return co_await context_.database.read(
        [&](store::Sql& sql) { return effective_policy_of(sql, store::get_sandbox(sql, caller, id)); });
}

Task<EffectivePolicy> Egress::preview(Caller caller, SandboxSpec spec, NetworkPatch network) {
    caller.require_scope(spec.network.scope);
    co_return co_await context_.database.read([&](store::Sql& sql) {
        Sandbox sandbox{.org = caller.org, .spec = spec};
        sandbox.spec.network = settle_network(sql, caller, sandbox, network);
        return effective_policy_of(sql, sandbox);
    });
}

EgressRules Egress::rules_of(EffectivePolicy effective) const {
    return {std::move(effective), network::current_perimeter(options_.perimeter)};
}

std::vector<Decision> Egress::obstacles(EffectivePolicy effective, const Destination& allow) const {
    const Perimeter perimeter = network::current_perimeter(options_.perimeter);
    return obstacles_to(allow, EgressRules(std::move(effective), perimeter), perimeter);
}

Task<Suggestion> Egress::suggest(Caller caller, SandboxId id) {
    co_return co_await context_.database.read([&](store::Sql& sql) {
        const std::int64_t most = std::min(options_.audit_max_records, max_records_read);
        std::vector<AuditRecord> records;
        bool is_cut = false;
        for (const AuditKind kind : {AuditKind::egress_allowed, AuditKind::egress_denied}) {
            std::vector<AuditRecord> more =
                store::list_audit(sql, caller, {.sandbox = id, .kinds = {kind}, .limit = most});
            is_cut = is_cut || std::ssize(more) == most;
            std::ranges::move(more, std::back_inserter(records));
        }
        const bool is_gone = !records.empty() && !store::find_sandbox(sql, id);
        const NetworkPolicy own = is_gone ? NetworkPolicy() : store::get_sandbox(sql, caller, id).spec.network.policy;
        Suggestion suggestion = suggest_policy(records, own.credential_rules);
        if (is_cut) suggestion.notes.emplace_back("left out: traffic that is older than the audit log's last records");
        return suggestion;
    });
}

Task<std::vector<EgressProfile>> Egress::profiles(Caller caller) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::list_profiles(sql, caller); });
}

Task<> Egress::set_profile(Caller caller, std::string name, std::optional<EgressProfile> profile, bool if_absent) {
    context_.phase.require_open();
    std::vector<Operation> updates;
    co_await context_.database.write([&](store::Sql& sql) {
        if (if_absent && store::find_profile(sql, caller, name))
            throw Error(Code::conflict, "there is an egress profile " + quote(name) + " already", {{"field", "name"}});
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
        // A sandbox that is about to run reads the profile when it does.
        for (const Sandbox& sandbox : store::sandboxes_with_profile(sql, caller.org, name))
            updates.push_back(enqueue_policy_refresh(sql, sandbox, caller.key_id));
    });
    const Deadline deadline = context_.clock.after(apply_time);
    for (const Operation& update : updates) {
        const Operation outcome = co_await operations_.await(caller, update.id, deadline);
        if (!outcome.finished() || (outcome.failure && describe(outcome.failure->to_error().code()).retryable))
            throw Error(Code::service_unavailable,
                        "the change is stored, but " + update.sandbox.str() + " is busy and has yet to get it");
    }
}

}  // namespace berth::control
