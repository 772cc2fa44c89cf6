#include "api/core/openapi.hpp"

#include "api/core/schemas.hpp"
#include "base/version.hpp"

namespace berth::api {
namespace {

json::object reference(const std::string& name) { return {{"$ref", std::string(schema_prefix) + name}}; }

json::object typed(const char* type) { return {{"type", type}}; }

json::object list_of(const std::string& name) { return {{"type", "array"}, {"items", reference(name)}}; }

json::object content(const std::string& media_type, json::object schema) {
    json::object all;
    all[media_type] = json::object{{"schema", std::move(schema)}};
    return all;
}

json::object response_content(const std::string& response) {
    if (response.contains('/')) return content(response, typed(response == "application/json" ? "object" : "string"));
    if (response.ends_with("[]")) return content("application/json", list_of(response.substr(0, response.size() - 2)));
    if (!response.ends_with(" page")) return content("application/json", reference(response));
    const json::object cursor{{"type", json::array{"string", "null"}}};
    const json::object properties{{"data", list_of(split(response, ' ')[0])}, {"next_cursor", cursor}};
    return content("application/json",
                   {{"type", "object"}, {"required", json::array{"data", "next_cursor"}}, {"properties", properties}});
}

json::array parameters_of(const Route& route) {
    json::array parameters;
    const auto add = [&](const std::string& name, const char* place, const char* type) {
        parameters.push_back(json::object{
            {"name", name}, {"in", place}, {"required", place == std::string_view("path")}, {"schema", typed(type)}});
    };
    for (const std::string& segment : split(route.path, '/')) {
        if (segment.starts_with('{')) add(segment.substr(1, segment.find('}') - 1), "path", "string");
    }
    for (const std::string& name : route.query) {
        if (!name.ends_with('.')) add(name, "query", "string");
    }
    if ((route.traits & trait::paged) != 0) {
        add("limit", "query", "integer");
        add("cursor", "query", "string");
    }
    if ((route.traits & trait::needs_room) != 0) add("queue_timeout", "query", "string");
    if ((route.traits & trait::idempotent) != 0) add("Idempotency-Key", "header", "string");
    if ((route.traits & trait::waits) != 0) add("Prefer", "header", "string");
    if ((route.traits & trait::streams) != 0 && route.method == "GET") add("Last-Event-ID", "header", "integer");
    return parameters;
}

json::object operation_of(const Route& route) {
    const bool data_plane = route.surface == Surface::data_plane;
    json::object success{{"description", "Success"}};
    if (!route.response.empty()) success["content"] = response_content(route.response);
    if ((route.traits & trait::streams) != 0)
        success["content"].as_object()["text/event-stream"] = json::object{{"schema", typed("string")}};
    json::object responses;
    responses[std::to_string(route.status)] = std::move(success);
    responses["default"] =
        json::object{{"description", "Error"}, {"content", response_content(data_plane ? "DataPlaneError" : "Error")}};

    json::array security;
    if (route.surface != Surface::open)
        security.emplace_back(json::object{{data_plane ? "sessionToken" : "apiKey", json::array()}});
    json::object operation{{"operationId", route.operation_id},
                           {"summary", route.summary},
                           {"x-space-m1-status", (route.traits & trait::stable) != 0 ? "m1-supported" : "incubating"},
                           {"security", std::move(security)},
                           {"parameters", parameters_of(route)},
                           {"responses", std::move(responses)}};
    if (const std::optional<Role> role = route.least_role()) operation["x-berth-role"] = role_word(*role);
    if (!route.request.empty()) {
        operation["requestBody"] = json::object{{"required", !route.request.starts_with('?')},
                                                {"content", response_content(route.request_name())}};
    }
    return operation;
}

/// Adds to `used` the schemas that `value` refers to, directly or not.
void collect_schemas(const json::value& value, const json::object& all, json::object& used) {
    if (const json::array* items = value.if_array()) {
        for (const json::value& item : *items) collect_schemas(item, all, used);
    } else if (const json::object* members = value.if_object()) {
        for (const auto& member : *members) collect_schemas(member.value(), all, used);
    } else if (value.is_string() && value.get_string().starts_with(schema_prefix)) {
        const std::string_view name = std::string_view(value.get_string()).substr(schema_prefix.size());
        if (used.emplace(name, all.at(name)).second) collect_schemas(all.at(name), all, used);
    }
}

/// Says of each object that lists its properties that it may have no others, which is so in a request.
void close_objects(json::value& value) {
    if (json::array* items = value.if_array()) {
        for (json::value& item : *items) close_objects(item);
    } else if (json::object* members = value.if_object()) {
        for (auto& member : *members) close_objects(member.value());
        if (members->contains("properties")) (*members)["additionalProperties"] = false;
    }
}

json::array server_at(const std::string& url) { return json::array(1, json::object{{"url", url.empty() ? "/" : url}}); }

}  // namespace

json::object openapi_document(const Routes& routes, const std::function<bool(const Route&)>& include) {
    json::object paths;
    json::array requests;
    for (const Route& route : routes) {
        if (!include(route) || is_e2b(route.surface)) continue;
        const std::string prefix = prefixes_of(route.surface)[0];
        // A path can have only one server, so one that two surfaces share is written out for the second.
        const bool shared = route.surface == Surface::admin && std::ranges::any_of(routes, [&](const Route& other) {
                                return other.surface != Surface::admin && !is_e2b(other.surface) &&
                                       other.path == route.path && include(other);
                            });
        json::object& path =
            paths.emplace((shared ? prefix : "") + route.path, json::object()).first->value().as_object();
        if (prefix != "/v1") path["servers"] = server_at(shared ? "" : prefix);
        path[route.method == "*" ? "get" : to_lower(route.method)] = operation_of(route);
        if (route.takes_json()) requests.push_back(reference(route.request_name()));
    }
    json::object schemas;
    collect_schemas(requests, all_schemas(), schemas);
    for (auto& schema : schemas) close_objects(schema.value());
    collect_schemas(paths, all_schemas(), schemas);
    const json::object bearer{{"type", "http"}, {"scheme", "bearer"}};
    return {
        {"openapi", "3.1.0"},
        {"info", json::object{{"title", "Berth"}, {"version", version}}},
        {"servers", server_at("/v1")},
        {"paths", std::move(paths)},
        {"components", json::object{{"schemas", std::move(schemas)},
                                    {"securitySchemes", json::object{{"apiKey", bearer}, {"sessionToken", bearer}}}}}};
}

std::string llms_text(const Routes& routes) {
    std::string text =
        "# Berth\n\n> Runs commands in Linux microVMs that can be paused, saved and forked.\n\n"
        "Send `Authorization: Bearer KEY` and JSON bodies. A request that answers 202 starts an operation; add "
        "`Prefer: wait=60` to get its outcome in the reply. Schemas are in /openapi.json.\n\n## Routes\n\n";
    for (const Route& route : routes) {
        if (is_e2b(route.surface)) continue;
        text += "- `" + route.method + " " + prefixes_of(route.surface)[0] + route.path + "`: " + route.summary + "\n";
    }
    return text;
}

}  // namespace berth::api
