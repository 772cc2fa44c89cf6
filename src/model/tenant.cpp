#include "model/tenant.hpp"

#include <algorithm>

namespace berth {

std::string role_word(Role role) { return role == Role::host_operator ? "operator" : name_of(role); }

std::optional<Role> role_of_word(std::string_view word) {
    for (const Role role : {Role::read_only, Role::member, Role::admin, Role::host_operator}) {
        if (role_word(role) == join(split(word, '-'), "_")) return role;
    }
    return std::nullopt;
}

Cause Cause::of(std::string request_id, std::string_view traceparent) {
    const std::vector<std::string> parts = split(traceparent, '-');
    const auto is_id = [&](std::size_t index, std::size_t size) {
        return parts[index].size() == size && is_lower_hex(parts[index]) && parts[index] != std::string(size, '0');
    };
    if (parts.size() != 4 || parts[0] != "00" || !is_id(1, 32) || !is_id(2, 16)) return {std::move(request_id)};
    return {std::move(request_id), parts[1], parts[2]};
}

bool Caller::reaches(std::string_view owner, std::string_view place) const {
    return owner == org && within_scope(place, scope);
}

void Caller::require_scope(const std::string& place) const {
    if (!within_scope(place, scope))
        throw Error(Code::forbidden, "the key is for the scope " + scope + ", and " + place + " lies outside it");
}

void Caller::require_role(Role least) const {
    if (role < least)
        throw Error(Code::forbidden,
                    "this needs a key with the role " + role_word(least) + ", and this one has " + role_word(role),
                    Reason::role_too_weak);
}

std::string canonical_scope(std::string_view text, const std::string& field) {
    if (text == "/") return "/";
    const std::string_view scope = text.substr(0, text.size() - (text.ends_with('/') ? 1 : 0));
    const auto is_segment = [](const std::string& segment) {
        return segment.find_first_not_of('.') != std::string::npos &&
               to_lower(segment).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") == std::string::npos;
    };
    if (!scope.starts_with('/') || !std::ranges::all_of(split(scope.substr(1), '/'), is_segment)) {
        throw invalid_field(
            field, "must be a path of letters, digits and ._-, such as /, /team or /team/project, not " + quote(text));
    }
    return std::string(scope);
}

bool within_scope(std::string_view inner, std::string_view outer) {
    return outer == "/" || inner == outer || (inner.starts_with(outer) && inner[outer.size()] == '/');
}

Charge Charge::plus(const Charge& other, std::int64_t times) const {
    return {sandboxes + (times * other.sandboxes), vcpu + (times * other.vcpu), memory_mib + (times * other.memory_mib),
            storage_mib + (times * other.storage_mib)};
}

Charge Charge::beyond(const Charge& other) const {
    const auto excess = [&](std::int64_t Charge::* part) {
        return std::max<std::int64_t>(this->*part - other.*part, 0);
    };
    return {excess(&Charge::sandboxes), excess(&Charge::vcpu), excess(&Charge::memory_mib),
            excess(&Charge::storage_mib)};
}

std::optional<Error> Quota::objection(const Charge& used, const Charge& more) const {
    for (const auto& [name, limit, part] :
         {std::tuple("sandboxes", sandboxes, &Charge::sandboxes), std::tuple("vcpu", vcpu, &Charge::vcpu),
          std::tuple("memory_mib", memory_mib, &Charge::memory_mib),
          std::tuple("storage_mib", storage_mib, &Charge::storage_mib)}) {
        if (!limit || more.*part <= 0 || used.*part + more.*part <= *limit) continue;
        return Error(Code::quota_exceeded,
                     std::string("the organization's quota of ") + name + " is " + std::to_string(*limit) +
                         ", of which it uses " + std::to_string(used.*part) + ", and this needs " +
                         std::to_string(more.*part) + " more" +
                         (part == &Charge::sandboxes ? "" : "; warm pools and builds count too"),
                     {{"quota", name}});
    }
    return std::nullopt;
}

Caller ApiKey::caller(Dialect dialect, Timestamp time) const {
    if (revoked_at) throw Error(Code::unauthorized, "the API key was revoked");
    if (expires_at && *expires_at <= time)
        throw Error(Code::unauthorized, "the API key expired at " + to_rfc3339(*expires_at));
    if (std::ranges::count(dialects, dialect) == 0)
        throw Error(Code::forbidden, std::string("the API key is only for ") +
                                         (dialect == Dialect::e2b ? "Berth's own API" : "E2B's API"));
    return {org, id, scope, role};
}

}  // namespace berth
