#include "guest/boot/network.hpp"

#include <arpa/inet.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include <array>

#include "base/fs/files.hpp"
#include "base/process/interface.hpp"
#include "model/network/guest_network.hpp"

namespace berth::guest {

void raise_network() {
    Interface("lo").bring_up();
    const Interface link("eth0");
    link.disable_ipv6();
    link.set_address(guest_network::guest, guest_network::netmask);
    link.bring_up();
    link.add_neighbour(guest_network::router, guest_network::router_mac);
    link.add_default_route(guest_network::router);
}

OutsideConnections::OutsideConnections()
    : socket_(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG)) {}

bool OutsideConnections::request(std::uint16_t type, std::uint16_t flags, const inet_diag_req_v2& body) const {
    const struct {
        nlmsghdr header;
        inet_diag_req_v2 body;
    } message{{sizeof message, type, static_cast<std::uint16_t>(NLM_F_REQUEST | flags)}, body};
    return ::send(socket_.get(), &message, sizeof message, 0) > 0;
}

void OutsideConnections::note(std::uint8_t family) {
    constexpr unsigned waiting = 1U << TCP_ESTABLISHED | 1U << TCP_FIN_WAIT1 | 1U << TCP_FIN_WAIT2;
    if (!request(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP,
                 {.sdiag_family = family, .sdiag_protocol = IPPROTO_TCP, .idiag_states = waiting}))
        return;
    const in_addr_t own = ::inet_addr(guest_network::guest);
    const std::size_t last_word = family == AF_INET ? 0 : 3;
    alignas(nlmsghdr) std::array<char, 8 * kib> buffer;
    for (ssize_t size = 0; (size = ::recv(socket_.get(), buffer.data(), buffer.size(), 0)) > 0;) {
        for (auto* header = reinterpret_cast<nlmsghdr*>(buffer.data()); NLMSG_OK(header, size);
             header = NLMSG_NEXT(header, size)) {
            if (header->nlmsg_type != SOCK_DIAG_BY_FAMILY) continue;
            const inet_diag_sockid& id = static_cast<const inet_diag_msg*>(NLMSG_DATA(header))->id;
            if (id.idiag_src[last_word] == own && id.idiag_dst[last_word] != own)
                noted_.push_back({.sdiag_family = family, .sdiag_protocol = IPPROTO_TCP, .id = id});
        }
    }
}

void OutsideConnections::note() {
    noted_.clear();
    note(AF_INET);
    note(AF_INET6);
}

void OutsideConnections::abort() {
    for (const inet_diag_req_v2& connection : std::exchange(noted_, {})) request(SOCK_DESTROY, 0, connection);
}

}  // namespace berth::guest
