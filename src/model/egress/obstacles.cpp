// Each rule that overlaps the allow gives one sample of traffic that falls under both, and the policy function judges
// the samples. So an obstacle is never a guess.
#include "model/egress/obstacles.hpp"

#include <algorithm>

namespace berth {
namespace {

constexpr std::size_t max_obstacles = 20;
constexpr const char* any_label = "any-name";

struct Sample {
    Flow flow;
    std::string method = "GET";
    std::string path = "/";
};

/// Of two names or wildcards, or of two ranges, the one that the other covers.
std::optional<std::string> common_host(const Destination& one, const Destination& other) {
    if (one.is_name() != other.is_name()) return std::nullopt;
    const auto covers = [&](const std::string& wide, const std::string& narrow) {
        return one.is_name() ? name_matches(wide, narrow)
                             : Cidr::parse(wide).value_or(Cidr()).contains(Cidr::parse(narrow).value_or(Cidr()));
    };
    if (covers(one.value, other.value)) return other.value;
    return covers(other.value, one.value) ? std::optional(one.value) : std::nullopt;
}

/// An empty list stands for all.
template <class T>
std::optional<T> common_item(const std::vector<T>& one, const std::vector<T>& other, const T& usual) {
    if (one.empty()) return other.empty() ? usual : other[0];
    const auto found = other.empty() ? one.begin() : std::ranges::find_first_of(one, other);
    return found == one.end() ? std::nullopt : std::optional(*found);
}

std::optional<std::string> path_under_both(const std::string& one, const std::string& other) {
    std::vector<std::string> left = split(one, '/');
    std::vector<std::string> right = split(other, '/');
    std::erase(left, "");
    std::erase(right, "");
    left.resize(std::max(left.size(), right.size()), "*");
    right.resize(left.size(), "*");
    for (std::size_t i = 0; i < left.size(); ++i) {
        if (left[i] == "*") left[i] = right[i];
        if (right[i] != "*" && to_lower(left[i]) != to_lower(right[i])) return std::nullopt;
        if (left[i] == "*") left[i] = "any";
    }
    return "/" + join(left, "/");
}

std::optional<std::string> common_path(const Destination& one, const Destination& other) {
    const std::vector<std::string> all{"/"};
    for (const std::string& left : one.paths.empty() ? all : one.paths) {
        for (const std::string& right : other.paths.empty() ? all : other.paths) {
            if (std::optional<std::string> path = path_under_both(left, right)) return path;
        }
    }
    return std::nullopt;
}

Traffic traffic_of(const Destination& allow, const Destination& other, std::uint16_t port) {
    if (allow.is_name() && !allow.protocol) return port == 80 ? Traffic::http : Traffic::tls;
    const Transport transport = allow.protocol.value_or(other.protocol.value_or(Transport::tcp));
    return transport == Transport::udp ? Traffic::udp : Traffic::raw;
}

std::optional<Sample> sample_of(const Destination& allow, const Destination& other) {
    std::optional<std::string> host = common_host(allow, other);
    if (!host) return std::nullopt;
    const std::vector<std::uint16_t> web{443, 80};
    std::vector<std::string> methods = other.methods;
    // A deny of GET covers HEAD.
    if (std::ranges::count(methods, "GET") != 0) methods.emplace_back("HEAD");
    const auto port =
        common_item<std::uint16_t>(allow.ports.empty() && allow.is_name() ? web : allow.ports, other.ports, 80);
    const auto method = common_item<std::string>(allow.methods, methods, "GET");
    const auto path = common_path(allow, other);
    if (!port || !method || !path) return std::nullopt;

    Flow flow{.traffic = traffic_of(allow, other, *port), .port = *port, .offers_http = allow.is_name()};
    if (allow.is_name()) {
        flow.name = host->starts_with('*') ? host->replace(0, 1, any_label) : *host;
    } else {
        flow.address = Cidr::parse(*host).value_or(Cidr()).first();
    }
    return Sample{std::move(flow), *method, *path};
}

std::vector<Destination> rivals_of(const Destination& allow, const EffectivePolicy& effective,
                                   const Perimeter& perimeter) {
    std::vector<Destination> rivals = effective.spec.policy.deny;
    // A host whose requests have rules takes no raw TCP.
    if (allow.protocol)
        std::ranges::copy_if(effective.merged().allow, std::back_inserter(rivals), &Destination::is_request_rule);
    for (const Service& service : perimeter.services) rivals.push_back({DestinationKind::domain, service.name});
    const auto add_ranges = [&](const auto& ranges) {
        for (const auto& range : ranges) rivals.push_back({DestinationKind::cidr, range});
    };
    add_ranges(reserved_ranges());
    add_ranges(private_ranges());
    add_ranges(perimeter.closed);
    add_ranges(perimeter.host_addresses);
    rivals.push_back(allow);
    return rivals;
}

}  // namespace

std::vector<Decision> obstacles_to(const Destination& allow, const EgressRules& rules, const Perimeter& perimeter) {
    std::vector<Decision> obstacles;
    for (const Destination& rival : rivals_of(allow, rules.effective_policy(), perimeter)) {
        const std::optional<Sample> sample = sample_of(allow, rival);
        if (!sample) continue;
        Decision decision = rules.decide(sample->flow);
        if (decision.by_request)
            decision = rules.decide_request(sample->flow, std::move(decision), {sample->method, sample->path});
        const auto is_same = [&](const Decision& known) {
            return known.rule == decision.rule && (known.rule != "platform" || known.reason == decision.reason);
        };
        if (decision.allowed || std::ranges::any_of(obstacles, is_same)) continue;
        obstacles.push_back(std::move(decision));
        if (obstacles.size() == max_obstacles) break;
    }
    return obstacles;
}

}  // namespace berth
