// The body of a request for a build.
#pragma once

#include "api/core/fields.hpp"
#include "model/templates/build.hpp"

namespace berth::api {

BuildRequest read_build_request(const Field& body, std::string name);

}  // namespace berth::api
