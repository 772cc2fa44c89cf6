// The pass at start-up that makes the worker and the store agree, after whatever ended the last server.
#pragma once

#include "control/fleet.hpp"

namespace berth::control {

/// Adopts the VMs that sandboxes name, marks as stopped those whose VM is gone, and removes all that nothing names.
Task<> recover(Context& context, Fleet& fleet);

}  // namespace berth::control
