// The queries for secrets, the root CA, what the operator adds to policies, and the audit log.
#pragma once

#include "model/network/audit.hpp"
#include "model/network/secret.hpp"
#include "store/queries/sandbox_queries.hpp"

namespace berth::store {

void put(Sql& sql, const Secret& secret);
void erase_secret(Sql& sql, const SecretId& id);
Secret get_secret(Sql& sql, const Caller& caller, const SecretId& id);
Page<Secret> list_secrets(Sql& sql, const Caller& caller, const std::optional<std::string>& name,
                          const PageRequest& page);
std::vector<Secret> all_secrets(Sql& sql);

/// What a name or an id means to a sandbox in `scope`: the narrowest such secret at or above it.
std::optional<Secret> resolve_secret(Sql& sql, const std::string& org, const std::string& scope,
                                     const std::string& reference);

struct RootAuthority {
    std::string org;
    std::string certificate;
    Sealed key;
};
BERTH_RECORD(RootAuthority, org, certificate, key)

constexpr std::string_view root_label = "root CA key";

void put(Sql& sql, const RootAuthority& root);
std::optional<RootAuthority> find_root_authority(Sql& sql);

void put(Sql& sql, const Caller& caller, const EgressProfile& profile);
void erase_profile(Sql& sql, const Caller& caller, const std::string& name);
std::optional<EgressProfile> find_profile(Sql& sql, const Caller& caller, const std::string& name);
std::vector<EgressProfile> list_profiles(Sql& sql, const Caller& caller);

/// With `keep`, only that many of the sandbox's records of this kind stay. No other sandbox or kind loses any to it.
void append_audit(Sql& sql, const std::string& org, const std::string& scope, AuditRecord record,
                  std::optional<std::int64_t> keep = {});

/// Adds to the count of a like record of the last seconds. False if there is none.
bool merge_audit(Sql& sql, const AuditRecord& record);

/// Returns whether there are more to delete.
bool purge_audit(Sql& sql, Timestamp before);

struct AuditFilter {
    SandboxId sandbox;
    std::vector<AuditKind> kinds;
    std::optional<Timestamp> since;
    std::string host;                    ///< A part of the host, in which `*` stands for any text.
    std::string sandbox_text;            ///< Likewise of a sandbox's name, or else the end of its id.
    std::string secret;                  ///< Its name.
    std::optional<std::int64_t> before;  ///< A sequence number. The newest come first.
    std::optional<std::int64_t> after;   ///< Likewise, and the oldest come first.
    std::int64_t limit = 100;
};
std::vector<AuditRecord> list_audit(Sql& sql, const Caller& caller, const AuditFilter& filter);

/// Of those that exist. One without a name has an empty one.
std::map<SandboxId, std::string> sandbox_names(Sql& sql, const Caller& caller, const std::set<SandboxId>& ids);

/// What a new audit record of the organization is announced as.
inline std::string audit_topic(const std::string& org) { return "audit " + org; }

}  // namespace berth::store
