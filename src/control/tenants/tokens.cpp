#include "control/tenants/tokens.hpp"

#include "base/crypto/crypto.hpp"
#include "store/queries/egress_queries.hpp"

namespace berth::control {

Task<store::TokenGrant> Tokens::grant(Caller caller, std::string subject, AuditRecord record,
                                      std::function<std::string(store::Sql&)> scope_of) {
    caller.require_role(Role::member);
    const auto existing = [&](store::Sql& sql) -> std::optional<store::TokenGrant> {
        const std::vector<store::TokenGrant> all = store::token_grants(sql, subject);
        const auto own = std::ranges::find(all, caller.key_id, &store::TokenGrant::key_id);
        return own == all.end() ? std::nullopt : std::optional(*own);
    };
    std::optional<store::TokenGrant> known = co_await context_.database.read([&](store::Sql& sql) {
        scope_of(sql);
        return existing(sql);
    });
    if (known) co_return std::move(*known);
    co_return co_await context_.database.write([&](store::Sql& sql) {
        if (std::optional<store::TokenGrant> meanwhile = existing(sql)) return std::move(*meanwhile);
        store::TokenGrant fresh{subject, caller.key_id, random_hex(16)};
        record.kind = AuditKind::access_changed;
        record.reason = "tokens issued";
        record.actor = caller.key_id;
        store::append_audit(sql, caller.org, scope_of(sql), record);
        store::put(sql, fresh);
        return fresh;
    });
}

Task<store::TokenGrant> Tokens::issue(Caller caller, SandboxId id) {
    co_return co_await grant(caller, id.str(), {.rule = "sandbox " + id.str(), .sandbox = id},
                             [&](store::Sql& sql) { return store::get_sandbox(sql, caller, id).spec.network.scope; });
}

Task<store::TokenGrant> Tokens::issue(Caller caller, VolumeId id) {
    co_return co_await grant(caller, id.str(), {.rule = "volume " + id.str()},
                             [&](store::Sql& sql) { return store::get_volume(sql, caller, id).scope; });
}

Task<store::TokenGrant> Tokens::issue_for_uploads(Caller caller) {
    co_return co_await grant(caller, caller.org, {.rule = "uploads"}, [](store::Sql&) { return "/"; });
}

Task<std::vector<store::TokenGrant>> Tokens::grants_of(std::optional<std::string> id) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return store::token_grants(sql, id); });
}

std::string Tokens::token(const store::TokenGrant& grant, const std::string& purpose) const {
    return secrets_.token_for(purpose + " " + grant.subject + " " + grant.nonce);
}

}  // namespace berth::control
