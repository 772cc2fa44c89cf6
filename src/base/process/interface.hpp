// Sets up a network interface of the calling thread's namespace. Addresses are IPv4, as text.
#pragma once

#include <string>

#include "base/fs/fd.hpp"

namespace berth {

class Interface {
public:
    explicit Interface(std::string name);

    void set_mac(const char* mac) const;
    void set_address(const char* address, const char* netmask) const;
    void bring_up() const;
    void add_default_route(const char* router) const;

    /// For good, so that nothing is ever asked or learnt.
    void add_neighbour(const char* address, const char* mac) const;

    /// Best effort.
    void disable_ipv6() const;

private:
    void control(unsigned long command, void* argument) const;

    std::string name_;
    Fd socket_;
};

}  // namespace berth
