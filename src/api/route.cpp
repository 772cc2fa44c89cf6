#include "api/route.hpp"

namespace berth::api {

std::vector<std::string> prefixes_of(Surface surface) {
    if (is_e2b(surface)) return {""};
    if (surface == Surface::admin) return {"/admin/api/v1"};
    if (surface == Surface::open || surface == Surface::keyed) return {"", "/api"};
    return {"/v1", "/api/v1"};
}

std::optional<Role> Route::least_role() const {
    if (surface == Surface::open || surface == Surface::data_plane || surface > Surface::e2b) return std::nullopt;
    if ((traits & trait::for_operators) != 0) return Role::host_operator;
    if ((traits & trait::for_admins) != 0 || surface == Surface::admin) return Role::admin;
    if ((traits & trait::for_members) != 0) return Role::member;
    return method == "GET" || (traits & trait::for_readers) != 0 ? Role::read_only : Role::member;
}

}  // namespace berth::api
