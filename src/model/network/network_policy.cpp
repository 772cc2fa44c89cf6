#include "model/network/network_policy.hpp"

#include <algorithm>
#include <set>

namespace berth {
namespace {

constexpr std::size_t max_ports = 64;

std::optional<std::string> canonical_value(DestinationKind kind, std::string_view text) {
    if (kind == DestinationKind::domain) return typed_name(text);
    if (kind == DestinationKind::ip) return Address::parse(text).transform(&Address::str);
    if (kind == DestinationKind::cidr) return Cidr::parse(text).transform(&Cidr::str);
    const std::optional<std::string> suffix = text.starts_with("*.") ? typed_name(text.substr(2)) : std::nullopt;
    return suffix ? std::optional("*." + *suffix) : std::nullopt;
}

const char* example_of(DestinationKind kind) {
    switch (kind) {
        case DestinationKind::domain: return "a host name such as api.example.com";
        case DestinationKind::wildcard_domain: return "a wildcard such as *.example.com";
        case DestinationKind::ip: return "an address such as 203.0.113.7";
        case DestinationKind::cidr: break;
    }
    return "a range such as 203.0.113.0/24";
}

DestinationKind guess_kind(std::string_view host) {
    if (host.contains('*')) return DestinationKind::wildcard_domain;
    const std::string_view address = host.substr(0, host.find('/'));
    if (!address.contains(':') && (address.empty() || address.find_first_not_of("0123456789.") != std::string::npos))
        return DestinationKind::domain;
    return host.contains('/') ? DestinationKind::cidr : DestinationKind::ip;
}

/// As allow rules.
bool covers(const Destination& wide, const Destination& narrow) {
    if (wide.is_name() != narrow.is_name()) return false;
    const bool same_protocol = wide.protocol == narrow.protocol;
    std::vector<std::uint16_t> ports = narrow.ports;
    if (ports.empty() && narrow.is_name()) ports = {80, 443};
    const auto has_port = [&](std::uint16_t port) {
        return wide.ports.empty() ? !wide.is_name() || port == 80 || port == 443 : wide.lists(port);
    };
    if (ports.empty() ? !wide.ports.empty() : !std::ranges::all_of(ports, has_port)) return false;
    if (wide.is_name()) return same_protocol && name_matches(wide.value, narrow.value);
    return (same_protocol || (!wide.protocol && narrow.protocol == Transport::tcp)) &&
           Cidr::parse(wide.value).value_or(Cidr()).contains(Cidr::parse(narrow.value).value_or(Cidr()));
}

/// Adds those of `own` that are not there yet, and that `others` cover too, or with `all`, each.
void add_covered(std::vector<Destination>& kept, const std::vector<Destination>& own,
                 const std::vector<Destination>& others, bool all) {
    for (const Destination& one : own) {
        const auto covers_it = [&](const Destination& other) { return covers(other, one); };
        if ((all || std::ranges::any_of(others, covers_it)) && std::ranges::count(kept, one) == 0) kept.push_back(one);
    }
}

}  // namespace

NetworkPolicy stricter_of(const NetworkPolicy& source, const NetworkPolicy& usual) {
    NetworkPolicy both{.default_allow = source.default_allow && usual.default_allow,
                       .intercept = source.intercept || usual.intercept,
                       .credential_rules = usual.credential_rules};
    for (const auto& [own, other] : {std::pair(&source, &usual), std::pair(&usual, &source)}) {
        add_covered(both.allow, own->allow, other->allow, other->default_allow);
        add_covered(both.deny, own->deny, {}, true);
        add_covered(both.exemptions, own->exemptions, other->exemptions, !other->intercept);
    }
    return both;
}

Destination Destination::make(DestinationKind kind, std::string_view text, const std::string& field) {
    std::optional<std::string> value = canonical_value(kind, text);
    if (!value) throw invalid_field(field, std::string("must be ") + example_of(kind) + ", not " + quote(text));
    return {kind, std::move(*value)};
}

Destination Destination::parse(std::string_view text, const std::string& field) {
    std::string_view host = trim(text);
    std::string scheme;
    if (const std::size_t end = host.find("://"); end != std::string_view::npos) {
        scheme = to_lower(host.substr(0, end));
        host.remove_prefix(end + 3);
        if (host.ends_with('/')) host.remove_suffix(1);
    }
    std::vector<std::string> ports;
    const std::size_t colon = host.rfind(':');
    if (colon != std::string_view::npos && (colon == host.find(':') || host[colon - 1] == ']')) {
        ports = split(host.substr(colon + 1), ',');
        host = host.substr(0, colon);
    }
    if (host.starts_with('[') && host.ends_with(']') && host.contains(':')) host = host.substr(1, host.size() - 2);

    Destination destination = make(guess_kind(host), host, field);
    destination.protocol = enum_named<Transport>(scheme);
    if (scheme == "http" || scheme == "https") {
        if (ports.empty()) ports = {scheme == "http" ? "80" : "443"};
    } else if (!scheme.empty() && !destination.protocol) {
        throw invalid_field(field, "may start with tcp://, udp://, http:// or https://, not " + quote(scheme + "://"));
    }
    for (const std::string& written : ports) {
        const std::optional<std::uint16_t> port = parse_port(written);
        if (!port || ports.size() > max_ports)
            throw invalid_field(field, "takes up to 64 ports from 1 to 65535, not " + quote(join(ports, ",")));
        destination.ports.push_back(*port);
    }
    return destination;
}

bool Destination::lists(std::uint16_t port) const { return std::ranges::count(ports, port) != 0; }

std::string Destination::str() const {
    std::string text = protocol ? name_of(*protocol) + "://" : "";
    text += value.contains(':') && !ports.empty() ? "[" + value + "]" : value;
    for (std::size_t i = 0; i < ports.size(); ++i) text += (i == 0 ? ":" : ",") + std::to_string(ports[i]);
    return text;
}

bool is_plain_path(std::string_view path) {
    const std::string lower = to_lower(path);
    // %25 could be decoded twice, %00 could end the path, and %c0, %c1, %e0%80 and %u could spell a dot or a slash.
    for (const std::string_view mark :
         {"//", "\\", "#", "%2f", "%5c", "%2e", "%25", "%00", "%c0", "%c1", "%e0%80", "%u"}) {
        if (lower.contains(mark)) return false;
    }
    // Some servers ignore what follows `;` in a segment, and spaces at its end.
    return path.starts_with('/') && std::ranges::none_of(split(lower, '/'), [](const std::string& segment) {
               const std::string name = segment.substr(0, segment.find_first_of(";%"));
               return !name.empty() && name.find_first_not_of('.') == std::string::npos;
           });
}

bool CredentialRule::applies_to(std::string_view method, std::string_view path) const {
    if (to_lower(method) == "trace" || (!methods.empty() && std::ranges::count(methods, method) == 0)) return false;
    std::string_view prefix = path_prefix ? std::string_view(*path_prefix) : "/";
    if (prefix.ends_with('/')) prefix.remove_suffix(1);
    if (prefix.empty()) return true;
    return path.starts_with(prefix) && (path.size() == prefix.size() || path[prefix.size()] == '/') &&
           is_plain_path(path);
}

std::vector<std::string> NetworkSpec::secret_references() const {
    std::set<std::string> references;
    for (const auto& [variable, name] : secrets) references.insert(name);
    for (const CredentialRule& rule : policy.credential_rules) {
        for (const HeaderBinding& binding : rule.bindings) references.insert(binding.secret);
    }
    references.erase("");
    return {references.begin(), references.end()};
}

}  // namespace berth
