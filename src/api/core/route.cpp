#include "api/core/route.hpp"

#include "model/spelling.hpp"

namespace berth::api {

std::vector<std::string> prefixes_of(Surface surface) {
    if (is_e2b(surface)) return {""};
    if (surface == Surface::admin) return {"/admin/api/v1"};
    if (surface == Surface::open || surface == Surface::keyed) return {"", "/api"};
    return {"/v1", "/api/v1"};
}

Route Route::with_query(std::vector<std::string> names) && {
    query = std::move(names);
    return std::move(*this);
}

Route Route::with_fields(std::vector<std::string> names) && {
    request = "?json";
    fields = std::move(names);
    return std::move(*this);
}

void Route::refuse_unknown(const std::multimap<std::string, std::string>& parameters) const {
    std::vector<std::string> known = query;
    if ((traits & trait::paged) != 0) known.insert(known.end(), {"limit", "cursor"});
    if ((traits & trait::needs_room) != 0) known.emplace_back("queue_timeout");
    for (const auto& [name, value] : parameters) {
        const auto covers = [&](const std::string& other) {
            return other.ends_with('.') ? name.starts_with(other) : name == other;
        };
        // A stray `&` gives an empty one.
        if ((name.empty() && value.empty()) || std::ranges::any_of(known, covers)) continue;
        if (surface == Surface::data_plane && name.ends_with("token"))
            throw invalid_field(printable(name), "would end up in logs as part of the URL: send it as a Bearer token");
        for (std::string& other : known) other += other.ends_with('.') ? "KEY" : "";
        throw invalid_field(printable(name), "is unknown: " + suggest(name, known));
    }
}

std::optional<Role> Route::least_role() const {
    if (surface == Surface::open || surface == Surface::data_plane || surface > Surface::e2b) return std::nullopt;
    if ((traits & trait::for_operators) != 0) return Role::host_operator;
    if ((traits & trait::for_admins) != 0 || surface == Surface::admin) return Role::admin;
    if ((traits & trait::for_members) != 0) return Role::member;
    return method == "GET" || (traits & trait::for_readers) != 0 ? Role::read_only : Role::member;
}

}  // namespace berth::api
