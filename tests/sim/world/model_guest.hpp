// A model of a guest's agent. `write` takes a number, `status` returns the guest's Contents, and `attach` runs the
// template's start command or its ready check.
#pragma once

#include "world/host.hpp"

namespace berth::sim {

constexpr const char* service_command = "serve";
constexpr const char* ready_command = "check";

/// The stream ends with the VM's run, and with `process`.
std::unique_ptr<channel::Stream> open_model_stream(World& world, Process& process, Host& host, VmId vm,
                                                   channel::Request request);

}  // namespace berth::sim
