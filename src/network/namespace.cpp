#include "network/namespace.hpp"

#include <fmt/format.h>
#include <libmnl/libmnl.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/error.hpp"
#include "base/fs/files.hpp"
#include "base/process/interface.hpp"
#include "base/process/own_thread.hpp"
#include "model/network/guest_network.hpp"
#include "model/network/inet.hpp"
#include "network/nftables.hpp"

namespace berth::network {
namespace {

constexpr std::uint16_t listener_port = 1;

/// The first chain sees a frame before anything else in the kernel does. There is no connection tracking, so no flow is
/// ever accepted for having been seen before, and a guest cannot fill the host's table.
constexpr std::string_view ruleset = R"(
table netdev berth {{
    chain source {{
        type filter hook ingress device "{tap}" priority -500; policy drop;
        ether saddr != {mac} drop
        ether type {{ 8021q, 8021ad }} drop
        ether type arp arp saddr ip {guest} accept
        ether type ip ip saddr {guest} ip hdrlength 5 accept
    }}
}}
table ip berth {{
    chain divert {{
        type filter hook prerouting priority -150;
        meta l4proto tcp tproxy to {router}:{port} accept
        meta l4proto udp tproxy to {router}:{port} accept
    }}
    chain input {{
        type filter hook input priority 0;
        meta l4proto {{ tcp, udp }} accept
        ip daddr {router} icmp type echo-request accept
        reject with icmp type admin-prohibited
    }}
    chain forward {{
        type filter hook forward priority 0; policy drop;
    }}
}})";

using guest_network::tap_name;

/// In each direction. What exceeds it is dropped, which TCP takes as a signal to slow down.
constexpr std::string_view rate_rules = R"(
insert rule netdev berth source limit rate over {rate} bytes/second drop
add chain ip berth output {{ type filter hook output priority 0; }}
add rule ip berth output oifname "{tap}" limit rate over {rate} bytes/second drop)";

Fd make_tap() {
    Fd tap = open_file("/dev/net/tun", O_RDWR | O_NONBLOCK);
    ifreq request{};
    std::string_view(tap_name).copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
    check(::ioctl(tap.get(), TUNSETIFF, &request), "make a tap");
    // It then goes with the namespace, in the background, and the VMM's exit does not wait for it.
    check(::ioctl(tap.get(), TUNSETPERSIST, 1), "make a tap");
    return tap;
}

/// `ip route add local 0.0.0.0/0 dev lo table main`. The tap's own route is more specific.
void make_every_address_local() {
    alignas(nlmsghdr) std::array<char, 512> buffer{};
    nlmsghdr* message = mnl_nlmsg_put_header(buffer.data());
    message->nlmsg_type = RTM_NEWROUTE;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK;
    *static_cast<rtmsg*>(mnl_nlmsg_put_extra_header(message, sizeof(rtmsg))) = {.rtm_family = AF_INET,
                                                                                .rtm_table = RT_TABLE_MAIN,
                                                                                .rtm_protocol = RTPROT_STATIC,
                                                                                .rtm_scope = RT_SCOPE_HOST,
                                                                                .rtm_type = RTN_LOCAL};
    mnl_attr_put_u32(message, RTA_OIF, ::if_nametoindex("lo"));

    const Fd socket(check(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), "socket"));
    check(::send(socket.get(), message, message->nlmsg_len, 0), "add a route");
    const ssize_t size = check(::recv(socket.get(), buffer.data(), buffer.size(), 0), "add a route");
    check(mnl_cb_run(buffer.data(), size, 0, 0, nullptr, nullptr), "add a route");
}

Fd transparent_socket(int type) {
    Fd socket(check(::socket(AF_INET, type | SOCK_CLOEXEC, 0), "socket"));
    const int on = 1;
    check(::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "setsockopt");
    check(::setsockopt(socket.get(), IPPROTO_IP, IP_TRANSPARENT, &on, sizeof on), "setsockopt");
    check(::setsockopt(socket.get(), IPPROTO_IP, IP_RECVORIGDSTADDR, &on, sizeof on), "setsockopt");
    const sockaddr_in address = to_sockaddr({Address(), listener_port});
    check(::bind(socket.get(), generic(address), sizeof address), "bind a sandbox's listener");
    return socket;
}

Listeners open_listeners() {
    Listeners listeners{transparent_socket(SOCK_STREAM), transparent_socket(SOCK_DGRAM),
                        Fd(check(::socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW), "socket"))};
    check(::listen(listeners.tcp.get(), 512), "listen");
    return listeners;
}

}  // namespace

Listeners Listeners::open(const Fd& space) {
    return on_own_thread([&] {
        check(::setns(space.get(), CLONE_NEWNET), "enter a sandbox's namespace");
        return open_listeners();
    });
}

Namespace Namespace::create(std::int64_t bytes_per_second) {
    return on_own_thread([&] {
        check(::unshare(CLONE_NEWNET), "make a network namespace");
        Namespace made{open_file("/proc/thread-self/ns/net", O_RDONLY), make_tap()};
        run_nftables(fmt::format(ruleset, fmt::arg("tap", tap_name), fmt::arg("mac", guest_network::guest_mac),
                                 fmt::arg("guest", guest_network::guest), fmt::arg("router", guest_network::router),
                                 fmt::arg("port", listener_port)) +
                     (bytes_per_second == 0
                          ? ""
                          : fmt::format(rate_rules, fmt::arg("tap", tap_name), fmt::arg("rate", bytes_per_second))));
        Interface("lo").bring_up();
        const Interface tap(tap_name);
        tap.disable_ipv6();
        tap.set_mac(guest_network::router_mac);
        tap.set_address(guest_network::router, guest_network::netmask);
        tap.bring_up();
        tap.add_neighbour(guest_network::guest, guest_network::guest_mac);
        make_every_address_local();
        made.listeners = open_listeners();
        return made;
    });
}

}  // namespace berth::network
