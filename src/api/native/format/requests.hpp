// The native API's request bodies.
#pragma once

#include "api/core/fields.hpp"
#include "model/sandbox/sandbox.hpp"

namespace berth::api {

SandboxSpec read_sandbox_spec(const Field& body, std::string scope);
NetworkPatch read_new_network(const Field& body);

/// The words of a list's query parameter `search`.
std::vector<std::string> read_search(const std::optional<std::string>& text);

OperationInput read_fork(const Field& body);
SandboxPatch read_sandbox_patch(const Field& body);
Command read_command(const Field& body);
std::vector<std::string> read_argv(const Field& field);
json::object read_metadata(const Field& field);
Environment read_env(const Field& field);
TerminalSize read_terminal_size(const Field& field);
IdlePolicy read_auto_lifecycle(const Field& field);

/// With its path from `place`. An error about its volume names `volume`.
void add_mount(std::vector<VolumeMount>& mounts, VolumeMount mount, const Field& place, const Field& volume);

/// From `size_mib` or `size_gib`.
std::optional<std::int64_t> read_volume_size(const Field& body);

/// From the member `name`, or from `name` and `_base64` for a path that is not UTF-8.
Bytes read_path(const Field& body, const std::string& name);
Bytes checked_path(std::string path, const std::string& name);
Bytes read_bytes(const Field& field, std::size_t most);

/// Such a command reads the end of the file. Throws if it needs a terminal.
void start_without_websocket(Command& command);

Millis read_idle_timeout(const Field& field);
std::optional<std::string> read_label(const Field& field);

}  // namespace berth::api
