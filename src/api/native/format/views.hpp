// The native API's resources as JSON.
#pragma once

#include "model/sandbox/sandbox.hpp"
#include "model/sandbox/session.hpp"

namespace berth::api {

/// Null for an empty text.
json::value unless_empty(const std::string& text);

json::value time_json(std::optional<Timestamp> time);
json::object sandbox_json(const Sandbox& sandbox);
json::object operation_json(const Operation& operation);
json::object operation_event_json(const Operation& operation, std::size_t index);
json::object snapshot_json(const Snapshot& snapshot);
json::object volume_json(const Volume& volume);
json::object auto_lifecycle_json(const IdlePolicy& policy);

/// Bytes that are not UTF-8 are shown with escapes, and given exactly as `name` and `_base64`.
void set_path(json::object& body, const std::string& name, std::string_view path);

/// Adds what an ended command has used, and whether it ran out of memory.
void add_usage(json::object& body, const Exit& exit);
json::object process_json(const ProcessInfo& process);

/// `token` is known only to the request that made it.
json::object session_json(const Session& session, const std::optional<std::string>& token = std::nullopt);

}  // namespace berth::api
