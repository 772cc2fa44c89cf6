// The native API's request bodies.
#pragma once

#include "api/fields.hpp"
#include "model/sandbox.hpp"

namespace berth::api {

SandboxSpec read_sandbox_spec(const Field& body);
NetworkPatch read_new_network(const Field& body);
SandboxPatch read_sandbox_patch(const Field& body);
Command read_command(const Field& body);
Millis read_idle_timeout(const Field& field);
std::optional<std::string> read_label(const Field& field);

}  // namespace berth::api
