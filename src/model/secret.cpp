#include "model/secret.hpp"

#include <algorithm>

#include "base/crypto.hpp"

namespace berth {

bool Secret::may_go_to(std::string_view host, std::uint16_t port) const {
    return std::ranges::any_of(hosts, [&](const Destination& allowed) {
        return name_matches(allowed.value, host) && (allowed.ports.empty() || allowed.lists(port));
    });
}

std::optional<std::int64_t> Secret::count_use(Timestamp time) {
    if (!rate_limit) return std::nullopt;
    if (time >= window_start + rate_limit->per) {
        window_start = time;
        window_uses = 0;
    }
    // A clock that was set back must not lengthen the window.
    window_start = std::min(window_start, time);
    if (window_uses >= rate_limit->requests) return (window_start + rate_limit->per - time + 999'999) / 1'000'000;
    ++window_uses;
    return std::nullopt;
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

std::string placeholder_of(std::string_view secret_name) {
    return std::string(placeholder_prefix) + sha256_hex(secret_name).substr(0, 32);
}

}  // namespace berth
