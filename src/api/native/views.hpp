// The native API's resources as JSON.
#pragma once

#include "model/sandbox.hpp"

namespace berth::api {

json::value time_json(std::optional<Timestamp> time);
json::object sandbox_json(const Sandbox& sandbox);
json::object operation_json(const Operation& operation);
json::object operation_event_json(const Operation& operation, std::size_t index);
json::object snapshot_json(const Snapshot& snapshot);
json::object process_json(const ProcessInfo& process);

/// `token` is known only to the request that made it.
json::object session_json(const Session& session, const std::optional<std::string>& token = std::nullopt);

}  // namespace berth::api
