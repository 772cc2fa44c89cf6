// What runs in the guest, for the host to judge whether a copy of it is safe.
#pragma once

#include "channel/messages.hpp"

namespace berth::guest {

std::vector<channel::RunningProgram> running_programs();

}  // namespace berth::guest
