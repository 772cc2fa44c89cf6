#include "model/network/destination.hpp"

#include <algorithm>
#include <array>

#include "model/network/request_path.hpp"

namespace berth {
namespace {

constexpr auto known_methods =
    std::to_array<std::string_view>({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY",
                                     "PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT"});
constexpr std::size_t max_path_bytes = 1024;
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
        case DestinationKind::cidr:
        case DestinationKind::requests: break;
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

/// All but methods and paths.
Destination parse_place(std::string_view host, const std::string& field) {
    std::string scheme;
    if (const std::size_t end = host.find("://"); end != std::string_view::npos) {
        scheme = to_lower(host.substr(0, end));
        host.remove_prefix(end + 3);
    }
    std::vector<std::string> ports;
    const std::size_t colon = host.rfind(':');
    if (colon != std::string_view::npos && (colon == host.find(':') || host[colon - 1] == ']')) {
        ports = split(host.substr(colon + 1), ',');
        host = host.substr(0, colon);
    }
    if (host.starts_with('[') && host.ends_with(']') && host.contains(':')) host = host.substr(1, host.size() - 2);

    Destination destination = Destination::make(guess_kind(host), host, field);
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

/// Where the path starts in a word such as `https://example.com/a`. The slash of a range starts none.
std::size_t path_start(std::string_view word) {
    const std::size_t host = word.contains("://") ? word.find("://") + 3 : 0;
    const std::size_t slash = std::min(word.find('/', host), word.size());
    std::string_view before = word.substr(host, slash - host);
    if (before.starts_with('[')) before.remove_prefix(1);
    const bool is_range = Address::parse(before) && slash + 1 < word.size() && std::isdigit(word[slash + 1]) != 0;
    return is_range ? std::min(word.find('/', slash + 1), word.size()) : slash;
}

void narrow(Destination& destination, const std::string& field) {
    if (!destination.is_name() || destination.protocol)
        throw invalid_field(field, "can limit the methods and paths of a name alone, and not of an address or raw TCP");
    destination.kind = DestinationKind::requests;
}

bool contains_requests(const Destination& wide, const Destination& narrow) {
    const auto all = [](const std::vector<std::string>& own, const std::vector<std::string>& other, auto contains) {
        return own.empty() || (!other.empty() && std::ranges::all_of(other, [&](const std::string& one) {
                   return std::ranges::any_of(own, [&](const std::string& mine) { return contains(mine, one); });
               }));
    };
    return all(wide.methods, narrow.methods, std::equal_to()) &&
           all(wide.paths, narrow.paths, [](const std::string& mine, const std::string& one) {
               return PathPattern::parse(mine)
                   .value_or(PathPattern())
                   .contains(PathPattern::parse(one).value_or(PathPattern()));
           });
}

}  // namespace

bool is_known_method(std::string_view text) { return std::ranges::count(known_methods, to_upper(text)) != 0; }

Destination Destination::make(DestinationKind kind, std::string_view text, const std::string& field) {
    std::optional<std::string> value = canonical_value(kind, text);
    if (!value) throw invalid_field(field, std::string("must be ") + example_of(kind) + ", not " + quote(text));
    return {kind, std::move(*value)};
}

Destination Destination::parse(std::string_view text, const std::string& field) {
    std::vector<std::string> words = split(trim(text), ' ');
    std::erase(words, "");
    auto place = words.end();
    while (place != words.begin() && (place == words.end() || place->starts_with('/'))) --place;
    const std::string word = words.empty() ? "" : *place;
    const std::size_t slash = path_start(word);
    const std::string host = word.substr(0, slash);
    const std::string last = host.substr(host.rfind(',') + 1);
    if (is_known_method(last) && (last == to_upper(last) || (slash == word.size() && place + 1 != words.end())))
        throw invalid_field(field, "needs a host after its methods, as in 'GET example.com/path', not " + quote(text));
    if (host.empty() && slash < word.size())
        throw invalid_field(field, "needs a host before its paths, and spaces between those, as in 'example.com/a /b'");
    if (host == "*" && text != "*")
        throw invalid_field(field, "takes methods and paths for a name or '*.NAME', and not for '*'");
    Destination destination = parse_place(host, field);
    for (const std::string& method : split(join({words.begin(), place}, ","), ',')) {
        if (!method.empty()) destination.add_method(method, field);
    }
    std::vector<std::string> prefixes(words.empty() ? place : place + 1, words.end());
    if (slash + 1 < word.size() || (slash < word.size() && !prefixes.empty()))
        prefixes.insert(prefixes.begin(), word.substr(slash));
    for (const std::string& path : prefixes) destination.add_path(path, field);
    return destination;
}

void Destination::add_method(std::string_view text, const std::string& field) {
    if (!is_known_method(text)) throw invalid_field(field, "takes HTTP's methods, such as GET, and not " + quote(text));
    narrow(*this, field);
    if (std::ranges::count(methods, to_upper(text)) == 0) methods.push_back(to_upper(text));
}

void Destination::add_path(std::string_view text, const std::string& field) {
    if (text.size() > max_path_bytes || !PathPattern::parse(text))
        throw invalid_field(field,
                            "takes paths such as /repos/*/issues, in which * stands for a whole segment such as {id}, "
                            "without a query, a dot "
                            "segment or an encoded slash, and not " +
                                quote(text));
    if (paths.size() == max_paths) throw invalid_field(field, "takes up to 64 paths");
    narrow(*this, field);
    paths.emplace_back(text);
}

DestinationKind Destination::kind_of_host() const { return is_request_rule() ? guess_kind(value) : kind; }

bool Destination::lists(std::uint16_t port) const { return std::ranges::count(ports, port) != 0; }

bool Destination::overlaps(const Destination& other) const {
    const auto shared = [&](std::uint16_t port) { return other.lists(port); };
    return is_name() && other.is_name() && (name_matches(value, other.value) || name_matches(other.value, value)) &&
           (ports.empty() || other.ports.empty() || std::ranges::any_of(ports, shared));
}

bool Destination::contains(const Destination& other) const {
    if (is_name() != other.is_name()) return false;
    const bool same_protocol = protocol == other.protocol;
    std::vector<std::uint16_t> needed = other.ports;
    if (needed.empty() && other.is_name()) needed = {80, 443};
    const auto has_port = [&](std::uint16_t port) {
        return ports.empty() ? !is_name() || port == 80 || port == 443 : lists(port);
    };
    if (needed.empty() ? !ports.empty() : !std::ranges::all_of(needed, has_port)) return false;
    if (is_name()) return same_protocol && name_matches(value, other.value) && contains_requests(*this, other);
    return (same_protocol || (!protocol && other.protocol == Transport::tcp)) &&
           Cidr::parse(value).value_or(Cidr()).contains(Cidr::parse(other.value).value_or(Cidr()));
}

std::string Destination::str() const {
    std::string text = protocol ? name_of(*protocol) + "://" : "";
    text += value.contains(':') && !ports.empty() ? "[" + value + "]" : value;
    for (std::size_t i = 0; i < ports.size(); ++i) text += (i == 0 ? ":" : ",") + std::to_string(ports[i]);
    // Without its final dot, a host such as `report` would read as a method here.
    if (paths == std::vector<std::string>{"/"}) text += is_known_method(text) ? ". " : " ";
    text += join(paths, " ");
    return methods.empty() ? text : join(methods, ",") + " " + text;
}

}  // namespace berth
