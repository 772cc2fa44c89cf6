// Sandboxes as E2B's clients see them.
#pragma once

#include "api/e2b/routes.hpp"

namespace berth::api::e2b {

/// What a client needs to talk to it.
json::object connection_json(const Call& call, const Sandbox& sandbox, const store::TokenGrant& grant);

/// `volume_names` has those of its mounts.
json::object listed_json(const Call& call, const Sandbox& sandbox, const std::map<VolumeId, std::string>& volume_names);
Task<json::object> detail_json(const Call& call, const Sandbox& sandbox,
                               const std::map<VolumeId, std::string>& volume_names);

/// That of the request's path. Throws `not_found` for one that is being deleted too.
Task<Sandbox> sandbox_in_path(Call& call);

/// In seconds.
std::optional<Millis> read_term(const Field& field);
std::optional<Millis> read_retention(const Field& field);
Resources read_size(const Field& body);

}  // namespace berth::api::e2b
