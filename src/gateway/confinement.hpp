// The gateway starts as root, so that it can be loaded from anywhere, and gives that up before it reads a byte.
#pragma once

namespace berth::gateway {

/// From then on the process has a uid of its own, no capabilities, an empty read-only root, a bound on its memory, and
/// no system calls but those for its descriptors and for IPv4 clients. It keeps its group, which the firewall knows.
void confine();

}  // namespace berth::gateway
