#include "api/schemas.hpp"

#include "api/schemas.inc"

namespace berth::api {
namespace {

void check(const Field& field, const json::object& schema);

void check_members(const Field& field, const json::object& schema) {
    const json::value* properties = schema.if_contains("properties");
    const json::value* of_each = schema.if_contains("additionalProperties");
    if (properties != nullptr) {
        std::vector<std::string> names;
        for (const auto& property : properties->as_object()) names.emplace_back(property.key());
        field.allow_only(names);
    } else if (of_each == nullptr || !of_each->is_object()) {
        return;
    }
    for (const auto& member : field.raw().get_object()) {
        if (member.value().is_structured())
            check(field[member.key()], (properties != nullptr ? properties->at(member.key()) : *of_each).as_object());
    }
}

void check(const Field& field, const json::object& schema) {
    if (!field || !field.raw().is_structured()) return;
    if (const json::value* name = schema.if_contains("$ref"))
        return refuse_unknown_fields(field, std::string_view(name->as_string()).substr(schema_prefix.size()));
    // No schema has a choice between two objects or two arrays.
    if (const json::value* choices = schema.if_contains("anyOf")) {
        for (const json::value& choice : choices->as_array()) check(field, choice.as_object());
    }
    if (field.raw().is_object()) return check_members(field, schema);
    if (const json::value* of_each = schema.if_contains("items")) {
        for (const Field& item : field.items(field.raw().get_array().size())) check(item, of_each->as_object());
    }
}

}  // namespace

const json::object& all_schemas() {
    static const json::object parsed = parse_json(schemas_json).as_object();
    return parsed;
}

void refuse_unknown_fields(const Field& field, std::string_view schema_name) {
    check(field, all_schemas().at(schema_name).as_object());
}

}  // namespace berth::api
