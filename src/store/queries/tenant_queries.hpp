// The queries for organizations, their keys and their quotas.
#pragma once

#include "store/queries/sandbox_queries.hpp"

namespace berth::store {

/// Creates the first organization if there is none, and makes `hash` that of the first key. Returns the former's id.
std::string set_admin_key(Sql& sql, const std::string& hash);

void put(Sql& sql, const Org& org);

/// By its id or its name.
std::optional<Org> find_org(Sql& sql, const std::string& reference);
std::vector<Org> all_orgs(Sql& sql);

/// The kinds of things that the organization still has, and that nobody may take from it unasked.
std::vector<std::string> holdings_of(Sql& sql, const std::string& org);

/// With its keys and settings. Its audit records stay until they expire.
void erase_org(Sql& sql, const std::string& org);

void add_key(Sql& sql, const ApiKey& key, const std::string& hash);
void update_key(Sql& sql, const ApiKey& key);
std::optional<ApiKey> key_with_hash(Sql& sql, const std::string& hash);
std::optional<ApiKey> find_key(Sql& sql, const std::string& id);
std::vector<ApiKey> keys_of(Sql& sql, const std::string& org);

/// Deletes the keys that were revoked or expired before then.
void purge_keys(Sql& sql, Timestamp before);

/// An API key has been given the tokens of a sandbox, a volume or an organization's uploads. They derive from the nonce
/// and the root CA's key.
struct TokenGrant {
    std::string subject;  ///< The id.
    std::string key_id;
    std::string nonce;
};

void put(Sql& sql, const TokenGrant& grant);

/// Those whose key has not ended. Without `subject`, those of all sandboxes.
std::vector<TokenGrant> token_grants(Sql& sql, const std::optional<std::string>& subject);

Charge charged_to(Sql& sql, const std::string& org);

/// Call it in the transaction that stores what adds `more`. Throws `quota_exceeded`, or if the organization is gone.
void require_quota(Sql& sql, const std::string& org, const Charge& more, const Charge& promised = {});

}  // namespace berth::store
