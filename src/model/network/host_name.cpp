#include "model/network/host_name.hpp"

#include <idn2.h>

#include <algorithm>
#include <memory>

#include "base/text.hpp"

namespace berth {
namespace {

constexpr std::size_t max_name = 253;
constexpr std::size_t max_label = 63;

bool is_number(std::string_view label) {
    const bool hex = label.starts_with("0x");
    return label.find_first_not_of(hex ? "0123456789abcdef" : "0123456789", hex ? 2 : 0) == std::string_view::npos;
}

}  // namespace

std::optional<std::string> canonical_name(std::string_view text) {
    if (text.ends_with('.')) text.remove_suffix(1);
    if (text.size() > max_name) return std::nullopt;
    std::string name = to_lower(text);
    std::size_t label = 0;
    for (const char c : name) {
        const bool ordinary = (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_';
        if (c == '.' ? label == 0 : !ordinary || label == max_label) return std::nullopt;
        label = c == '.' ? 0 : label + 1;
    }
    if (is_number(std::string_view(name).substr(name.size() - label))) return std::nullopt;
    return name;
}

std::optional<std::string> typed_name(std::string_view text) {
    if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return canonical_name(text);
    char* converted = nullptr;
    if (text.contains('\0') || text.size() > 4 * max_name ||
        ::idn2_to_ascii_8z(std::string(text).c_str(), &converted, IDN2_NONTRANSITIONAL) != IDN2_OK) {
        return std::nullopt;
    }
    const std::unique_ptr<char, decltype(&::idn2_free)> owner(converted, ::idn2_free);
    return canonical_name(converted);
}

bool name_matches(std::string_view pattern, std::string_view name) {
    return pattern.starts_with("*.") ? name.ends_with(pattern.substr(1)) : name == pattern;
}

std::optional<Authority> Authority::parse(std::string_view text) {
    Authority authority;
    if (const std::size_t colon = text.rfind(':'); colon != std::string_view::npos && !text.ends_with(']')) {
        authority.port = parse_port(text.substr(colon + 1));
        if (!authority.port) return std::nullopt;
        text = text.substr(0, colon);
    }
    // Brackets go around IPv6, and nothing else.
    const bool bracketed = text.starts_with('[') && text.ends_with(']');
    if (bracketed != text.contains(':')) return std::nullopt;
    authority.name = canonical_name(text).value_or("");
    if (!authority.name.empty()) return authority;
    authority.address = Address::parse(bracketed ? text.substr(1, text.size() - 2) : text);
    return authority.address ? std::optional(authority) : std::nullopt;
}

bool Authority::is_loopback() const {
    if (!address) return name == "localhost" || name.ends_with(".localhost");
    return address->is_v6() ? address == Address::parse("::1") : address->v4() >> 24U == 127;
}

std::string Authority::str() const {
    std::string text = name;
    if (address) text = address->is_v6() ? "[" + address->str() + "]" : address->str();
    return port ? text + ":" + std::to_string(*port) : text;
}

}  // namespace berth
