// The gateway's own lookups. They are the only thing that ties a name to an address: nothing that a guest sends or is
// sent by anyone else does.
#pragma once

#include <map>

#include "gateway/codec/dns.hpp"
#include "gateway/core/stream.hpp"

namespace berth::gateway {

class Resolver {
public:
    Resolver(Executor executor, Watchdog& watchdog) : executor_(std::move(executor)), watchdog_(watchdog) {}

    void use_servers(const std::vector<std::string>& servers);

    /// The caller has checked that the policy allows it.
    Task<dns::Answer> resolve(std::string name);

    /// The names that have lately resolved to `address`.
    std::vector<std::string> names_at(const Address& address) const;

    void forget_unless(const std::function<bool(const std::string& name)>& allowed);

private:
    struct Cached {
        dns::Answer answer;
        Deadline until;
    };

    Task<dns::Answer> ask(SocketAddress server, std::string name);
    Task<dns::Answer> ask_over_tcp(SocketAddress server, std::uint16_t id, std::string name);
    void remember(const std::string& name, const dns::Answer& answer);

    Executor executor_;
    Watchdog& watchdog_;
    std::vector<SocketAddress> servers_;
    Semaphore lookups_{32};
    std::map<std::string, Cached> cache_;
    std::map<std::pair<Address, std::string>, Deadline> bindings_;
};

/// A UDP socket that talks to `peer` alone.
Fd connect_udp(const SocketAddress& peer);
Fd tcp_socket();

/// One DNS message from a TCP stream, or nothing at its end.
Task<std::optional<std::string>> read_dns_message(Stream& stream, Deadline deadline);
Task<> write_dns_message(Stream& stream, std::string message);

}  // namespace berth::gateway
