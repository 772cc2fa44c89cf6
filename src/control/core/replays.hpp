// Makes a request take effect once, where its effect is in a guest and so in no transaction.
#pragma once

#include "control/core/claims.hpp"

namespace berth::control {

class Replays {
public:
    Replays(Context& context, Claims& claims) : context_(context), claims_(claims) {}

    /// A repeated request gets the first result if `replay`, and otherwise runs again.
    Task<json::value> run(Caller caller, store::Idempotency key, bool replay, Task<json::value> work);

private:
    Context& context_;
    Claims& claims_;
};

}  // namespace berth::control
