// E2B's steps of a build, as a recipe.
#pragma once

#include "api/core/fields.hpp"
#include "model/templates/build.hpp"

namespace berth::api::e2b {

/// Fills in all but the name, the tags, the size and the network.
void read_recipe(const Field& body, BuildRequest& request);

/// The upload of the files of a COPY.
std::string files_digest(const std::string& template_name, const std::string& hash);

/// Why the build failed, and at which step.
json::object failure_json(const Build& build);

}  // namespace berth::api::e2b
