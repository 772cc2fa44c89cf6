// The JSON Schemas of the native API. They describe it, and decide which fields a request may have.
#pragma once

#include "api/fields.hpp"

namespace berth::api {

/// What a `$ref` has in front of a schema's name.
constexpr std::string_view schema_prefix = "#/components/schemas/";

/// By name.
const json::object& all_schemas();

/// Throws for a member, at any depth, of an object whose schema lists its properties and not that one. Whoever reads a
/// value checks its type.
void refuse_unknown_fields(const Field& field, std::string_view schema_name);

}  // namespace berth::api
