// From a reference to a template to one of its releases.
#pragma once

#include "control/fleet/fleet.hpp"

namespace berth::control {

class Releases {
public:
    Releases(Context& context, Fleet& fleet) : context_(context), fleet_(fleet) {}

    /// Throws `not_found` for an unknown name, and `failed_precondition` for an unknown tag or digest.
    Task<Release> find(Caller caller, std::string reference);

private:
    Context& context_;
    Fleet& fleet_;
};

}  // namespace berth::control
