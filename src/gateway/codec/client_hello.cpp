#include "gateway/codec/client_hello.hpp"

#include <set>
#include <utility>

#include "base/text.hpp"
#include "channel/frame.hpp"
#include "gateway/codec/message.hpp"
#include "model/network/host_name.hpp"

namespace berth::gateway {
namespace {

constexpr std::size_t max_hello = 32U << 10U;
constexpr std::size_t record_header = 5;
constexpr std::size_t message_header = 4;

constexpr std::uint64_t server_name = 0;
constexpr std::uint64_t protocols = 16;
constexpr std::uint64_t encrypted_hello = 0xfe0d;
constexpr std::uint64_t encrypted_name = 0xffce;

Refusal bad_hello() { return malformed("the TLS ClientHello is malformed"); }

struct Cursor {
    std::string_view rest;

    std::string_view take(std::size_t size) {
        if (size > rest.size()) throw bad_hello();
        return std::exchange(rest, rest.substr(size)).substr(0, size);
    }
    std::uint64_t number(std::size_t size) { return channel::read_big_endian(take(size)); }

    /// What follows a length of `size` bytes.
    Cursor vector(std::size_t size) { return {take(number(size))}; }

    /// A vector that nothing follows.
    Cursor last_vector(std::size_t size) {
        const Cursor content = vector(size);
        if (!rest.empty()) throw bad_hello();
        return content;
    }
};

std::string read_name(Cursor extension) {
    Cursor names = extension.last_vector(2);
    if (names.number(1) != 0) throw bad_hello();
    const std::string_view written = names.last_vector(2).rest;
    if (std::optional<std::string> name = canonical_name(written)) return *name;
    if (Address::parse(written)) return "";
    throw malformed("the server name " + quote(written) + " is not a valid host name");
}

bool lists_http(Cursor extension) {
    for (Cursor list = extension.last_vector(2); !list.rest.empty();) {
        const std::string_view protocol = list.vector(1).rest;
        if (protocol == "h2" || protocol.starts_with("http/1.")) return true;
    }
    return false;
}

ClientHello read_hello(Cursor message) {
    if (message.number(1) != 1) throw bad_hello();
    Cursor body = message.last_vector(3);
    body.take(2 + 32);  // The version and the random.
    body.vector(1);     // The session.
    body.vector(2);     // The ciphers.
    body.vector(1);     // The compression methods.

    ClientHello hello;
    if (body.rest.empty()) return hello;
    std::set<std::uint64_t> seen;
    for (Cursor extensions = body.last_vector(2); !extensions.rest.empty();) {
        const std::uint64_t type = extensions.number(2);
        const Cursor content = extensions.vector(2);
        // A server might heed the other one.
        if (!seen.insert(type).second) throw bad_hello();
        if (type == server_name) hello.name = read_name(content);
        if (type == protocols) hello.offers_http = lists_http(content);
    }
    hello.hides_name = seen.contains(encrypted_hello) || seen.contains(encrypted_name);
    return hello;
}

}  // namespace

std::optional<ClientHello> parse_client_hello(std::string_view bytes) {
    std::string message;
    for (Cursor records{bytes}; records.rest.size() >= record_header;) {
        const bool handshake = records.take(3).starts_with("\x16\x03");
        const std::size_t size = records.number(2);
        if (!handshake || size == 0 || size > 16U << 10U) throw bad_hello();
        if (size > records.rest.size()) break;
        message += records.take(size);
        if (message.size() < message_header) continue;
        const std::size_t length = channel::read_big_endian(std::string_view(message).substr(1, 3));
        if (length > max_hello) throw bad_hello();
        if (message.size() >= message_header + length) return read_hello({message});
    }
    if (bytes.size() >= max_head_bytes) throw bad_hello();
    return std::nullopt;
}

}  // namespace berth::gateway
