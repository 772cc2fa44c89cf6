// Reads a Dockerfile.
#pragma once

#include "model/templates/build.hpp"

namespace berth {

/// Throws `invalid_request`, naming the line, for a mistake and for anything that a build would not honour.
Recipe parse_dockerfile(std::string_view text);

}  // namespace berth
