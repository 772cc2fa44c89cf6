// From what a sandbox's owner asks for to what its VM is allowed. All of these run within a transaction.
#pragma once

#include "store/queries/egress_queries.hpp"

namespace berth::control {

/// The defaults, if its template has been deleted.
TemplateSettings template_settings_of(store::Sql& sql, const Sandbox& sandbox);

/// Fills in the template's policy where that is wanted. Throws `invalid_request` if the result names a profile or a
/// secret that the sandbox cannot have, so that a typing mistake does not show only later, as a failing request.
///
/// It marks the patch's new credential rules as the caller's, and throws `forbidden` for one that is not theirs to
/// write.
NetworkSpec settle_network(store::Sql& sql, const Caller& caller, const Sandbox& sandbox, NetworkPatch& patch);

/// Applies a patch that `settle_network` has accepted, and records the change. Throws `failed_precondition` if it
/// expects another revision.
void change_network(store::Sql& sql, Sandbox& sandbox, const NetworkPatch& patch, const std::string& actor);

void audit_operator(store::Sql& sql, const Caller& caller, std::string what, std::string reason);
void audit_policy(store::Sql& sql, const Sandbox& sandbox, const std::string& actor);

/// Rules as one line, for the audit log.
std::string summary_of(const NetworkPolicy& policy);

/// A profile that has been deleted adds nothing.
EffectivePolicy effective_policy_of(store::Sql& sql, const Sandbox& sandbox);

}  // namespace berth::control
