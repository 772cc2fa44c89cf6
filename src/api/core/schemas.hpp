// The JSON Schemas of the native API, which declare each of its shapes. They give a request's fields, bounds and
// choices, the OpenAPI documents, and the console's types.
#pragma once

#include "base/record.hpp"

namespace berth::api {

/// What a `$ref` has in front of a schema's name.
constexpr std::string_view schema_prefix = "#/components/schemas/";

/// By name.
const json::object& all_schemas();

/// Follows a `$ref`. Of an `anyOf`, it takes the choice for an array if `value` is one, and otherwise the first.
const json::object* resolve_schema(const json::object* schema, const json::value* value);

}  // namespace berth::api
