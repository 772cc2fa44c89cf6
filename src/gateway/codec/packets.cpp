#include "gateway/codec/packets.hpp"

#include <netinet/in.h>

#include "channel/frame.hpp"

namespace berth::gateway {
namespace {

using channel::append_big_endian;

constexpr std::size_t max_fragment = 1480;
constexpr std::uint64_t more_fragments = 0x2000;

std::string ip_packet(const Address& from, const Address& to, int protocol, std::string_view payload,
                      std::uint16_t id = 0, std::uint64_t fragment = 0) {
    std::string packet;
    append_big_endian(packet, 0x4500, 2);  // Version 4, no options.
    append_big_endian(packet, 20 + payload.size(), 2);
    append_big_endian(packet, id, 2);
    append_big_endian(packet, fragment, 2);
    append_big_endian(packet, 64, 1);  // Its time to live.
    append_big_endian(packet, protocol, 1);
    append_big_endian(packet, 0, 2);
    append_big_endian(packet, from.v4(), 4);
    append_big_endian(packet, to.v4(), 4);
    return packet.append(payload);
}

/// Without a checksum, which IPv4 allows.
std::string datagram(const SocketAddress& from, const SocketAddress& to, std::string_view payload) {
    std::string bytes;
    append_big_endian(bytes, from.port, 2);
    append_big_endian(bytes, to.port, 2);
    append_big_endian(bytes, 8 + payload.size(), 2);
    append_big_endian(bytes, 0, 2);
    return bytes.append(payload);
}

}  // namespace

std::vector<std::string> udp_packets(const SocketAddress& from, const SocketAddress& to, std::string_view payload,
                                     std::uint16_t id) {
    const std::string whole = datagram(from, to, payload);
    std::vector<std::string> packets;
    for (std::size_t at = 0; at < whole.size(); at += max_fragment) {
        const std::uint64_t fragment = (at / 8) | (at + max_fragment < whole.size() ? more_fragments : 0);
        packets.push_back(ip_packet(from.address, to.address, IPPROTO_UDP,
                                    std::string_view(whole).substr(at, max_fragment), id, fragment));
    }
    return packets;
}

std::string port_unreachable(const SocketAddress& destination, const SocketAddress& guest) {
    constexpr std::uint64_t type_and_code = 0x0303;
    const std::string quoted =
        ip_packet(guest.address, destination.address, IPPROTO_UDP, datagram(guest, destination, ""));
    std::uint64_t sum = type_and_code;
    for (std::size_t at = 0; at < quoted.size(); at += 2) sum += channel::read_big_endian(quoted.substr(at, 2));
    while (sum > 0xffff) sum = (sum & 0xffffU) + (sum >> 16U);

    std::string message;
    append_big_endian(message, type_and_code, 2);
    append_big_endian(message, ~sum, 2);
    append_big_endian(message, 0, 4);
    return ip_packet(destination.address, guest.address, IPPROTO_ICMP, message + quoted);
}

}  // namespace berth::gateway
