// Descriptions of the API, made from the route table.
#pragma once

#include "api/core/route.hpp"
#include "base/record.hpp"

namespace berth::api {

/// OpenAPI 3.1 for the routes that `include` accepts, with only the schemas that they use.
json::object openapi_document(const Routes& routes, const std::function<bool(const Route&)>& include);

/// A page of plain text for a language model.
std::string llms_text(const Routes& routes);

}  // namespace berth::api
