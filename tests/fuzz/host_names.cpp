// Every way in which a guest names a host: as text, in a DNS message, and in a TLS ClientHello.
#include "base/text.hpp"
#include "fuzz.hpp"
#include "gateway/codec/client_hello.hpp"
#include "gateway/codec/dns.hpp"
#include "gateway/codec/message.hpp"
#include "model/network/host_name.hpp"

namespace berth {
namespace {

namespace dns = gateway::dns;

void require_canonical(const std::string& name) {
    if (name.empty()) return;
    require(canonical_name(name) == name, "a canonical name stays as it is");
    require(name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == std::string::npos, "a name is plain");
    require(!name.contains("..") && !name.starts_with('.') && !Address::parse(name), "a name is no address");
    const dns::Query asked = dns::parse_query(dns::make_query(1, name)).value_or(dns::Query());
    require(asked.well_formed && asked.name == name, "the name that is resolved is the one that was checked");
}

void read_text(std::string_view text) {
    require_canonical(canonical_name(text).value_or(""));
    require_canonical(typed_name(text).value_or(""));
    if (const std::optional<Authority> authority = Authority::parse(text)) {
        require(authority->name.empty() == authority->address.has_value(), "a host is a name or an address");
        require(Authority::parse(authority->str()) == authority,
                "the host that is sent on is the one that was checked");
    }
}

void read_query(std::string_view bytes) {
    const std::optional<dns::Query> query = dns::parse_query(bytes);
    if (!query) return;
    require_canonical(query->name);
    const std::string reply = dns::make_reply(*query, {dns::Status::ok, std::vector(40, Address(7)), 9});
    require(reply.size() <= 512 && !dns::parse_query(reply), "a reply is small, and is no query");
    if (!query->well_formed || query->type != dns::Type::a || query->name != query->shown) return;
    const auto id =
        static_cast<std::uint16_t>((static_cast<std::uint8_t>(bytes[0]) << 8U) | static_cast<std::uint8_t>(bytes[1]));
    require(dns::parse_answer(reply, id, query->name).value_or(dns::Answer()).ttl == 9, "a reply answers its query");
}

void read_hello(std::string_view bytes) {
    try {
        const std::optional<gateway::ClientHello> hello = gateway::parse_client_hello(bytes);
        if (!hello) return;
        require_canonical(hello->name);
        const auto longer = gateway::parse_client_hello(std::string(bytes) + "\x16\x03\x01");
        require(longer && longer->name == hello->name, "what follows a hello changes nothing");
    } catch (const gateway::Refusal& refusal) {
        require(is_utf8(refusal.what()), "a refusal is text");
    }
}

}  // namespace

void fuzz(std::string_view input) {
    switch (take_byte(input) % 4) {
        case 0: return read_text(input);
        case 1: return read_query(input);
        case 2: return read_hello(input);
        default:
            require(dns::parse_answer(input, 1, "a.test").value_or(dns::Answer()).addresses.size() <= 12, "bounded");
    }
}

}  // namespace berth
