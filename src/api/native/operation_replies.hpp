// Replies that are about an operation.
#pragma once

#include "api/core/call.hpp"

namespace berth::api {

/// The 202, held back as `Prefer: wait` asks.
Task<> reply_accepted(Call& call, control::Accepted accepted);
Task<> reply_all_accepted(Call& call, std::vector<control::Accepted> all);

/// Queues an action for the sandbox in the path, and replies.
Task<> submit(Call& call, Action action, OperationInput input = {});

Task<> get_operation(Call& call);
Task<> get_operation_events(Call& call);

}  // namespace berth::api
