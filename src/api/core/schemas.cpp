#include "api/core/schemas.hpp"

#include "api/core/schemas.inc"
#include "vmm/registry/registry.hpp"

namespace berth::api {

const json::object& all_schemas() {
    static const json::object parsed = [] {
        json::value schemas = parse_json(schemas_json);
        schemas.at_pointer("/CreateSandbox/properties/runtime").as_object()["enum"] = to_json(vmm::runtime_names());
        return schemas.as_object();
    }();
    return parsed;
}

const json::object* resolve_schema(const json::object* schema, const json::value* value) {
    if (const json::value* reference = schema->if_contains("$ref")) {
        const std::string_view name = std::string_view(reference->as_string()).substr(schema_prefix.size());
        return resolve_schema(&all_schemas().at(name).as_object(), value);
    }
    const json::value* choices = schema->if_contains("anyOf");
    if (choices == nullptr) return schema;
    for (const json::value& choice : choices->as_array()) {
        const json::object* resolved = resolve_schema(&choice.as_object(), value);
        if (value != nullptr && value->is_array() && resolved->contains("items")) return resolved;
    }
    return resolve_schema(&choices->at(0).as_object(), value);
}

}  // namespace berth::api
