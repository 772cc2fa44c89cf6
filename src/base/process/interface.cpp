#include "base/process/interface.hpp"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <net/route.h>
#include <netinet/ether.h>
#include <sys/ioctl.h>

#include <bit>
#include <cstring>

#include "base/error.hpp"
#include "base/fs/files.hpp"

namespace berth {
namespace {

sockaddr inet_address(const char* text) {
    sockaddr_in address{.sin_family = AF_INET};
    ::inet_pton(AF_INET, text, &address.sin_addr);
    return std::bit_cast<sockaddr>(address);
}

sockaddr ethernet_address(const char* text) {
    ether_addr mac{};
    ::ether_aton_r(text, &mac);
    sockaddr address{.sa_family = ARPHRD_ETHER};
    std::memcpy(address.sa_data, &mac, sizeof mac);
    return address;
}

ifreq request_for(const std::string& name, const sockaddr& address = {}) {
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_addr = address;
    return request;
}

}  // namespace

Interface::Interface(std::string name)
    : name_(std::move(name)), socket_(check(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket")) {}

void Interface::control(unsigned long command, void* argument) const {
    const std::string step = "set up the interface " + name_;
    check(::ioctl(socket_.get(), command, argument), step);
}

void Interface::set_mac(const char* mac) const {
    ifreq request = request_for(name_, ethernet_address(mac));
    control(SIOCSIFHWADDR, &request);
}

void Interface::set_address(const char* address, const char* netmask) const {
    ifreq request = request_for(name_, inet_address(address));
    control(SIOCSIFADDR, &request);
    request = request_for(name_, inet_address(netmask));
    control(SIOCSIFNETMASK, &request);
}

void Interface::bring_up() const {
    ifreq request = request_for(name_);
    control(SIOCGIFFLAGS, &request);
    request.ifr_flags |= IFF_UP;
    control(SIOCSIFFLAGS, &request);
}

void Interface::add_default_route(const char* router) const {
    rtentry route{.rt_dst = inet_address("0.0.0.0"),
                  .rt_gateway = inet_address(router),
                  .rt_genmask = inet_address("0.0.0.0"),
                  .rt_flags = RTF_UP | RTF_GATEWAY};
    control(SIOCADDRT, &route);
}

void Interface::add_neighbour(const char* address, const char* mac) const {
    arpreq request{.arp_pa = inet_address(address), .arp_ha = ethernet_address(mac), .arp_flags = ATF_COM | ATF_PERM};
    name_.copy(request.arp_dev, sizeof request.arp_dev - 1);
    control(SIOCSARP, &request);
}

void Interface::disable_ipv6() const {
    const Fd setting(::open(("/proc/sys/net/ipv6/conf/" + name_ + "/disable_ipv6").c_str(), O_WRONLY | O_CLOEXEC));
    std::ignore = ::write(setting.get(), "1", 1);
}

}  // namespace berth
