// berth-gateway: all that one sandbox sends to the network is parsed here, and nowhere else.
//
// A worker starts it in its installation's group, with the descriptors of channel/gateway_messages.hpp.
#include <csignal>
#include <cstdio>
#include <new>

#include "gateway/confinement.hpp"
#include "gateway/services/tcp_service.hpp"
#include "gateway/services/udp_service.hpp"

namespace berth::gateway {
namespace {

namespace fd = channel::gateway_fd;

/// If either service ends, the gateway does, and the worker starts another.
Task<> keep_serving(Gateway& gateway, Task<> service) {
    co_await gateway.configured();
    const std::optional<Error> error = co_await attempt(std::move(service));
    std::ignore = std::fprintf(stderr, "%s\n", error ? error->what() : "a listener has closed");
    std::_Exit(1);
}

Task<> run(Executor executor) {
    Gateway gateway(executor, Fd(fd::worker));
    AsyncFd vmm(executor, Fd(fd::vmm));
    confine();
    gateway.tasks.spawn("TCP", keep_serving(gateway, serve_tcp(gateway, Fd(fd::tcp))));
    gateway.tasks.spawn("UDP", keep_serving(gateway, serve_udp(gateway, Fd(fd::udp), Fd(fd::raw))));
    co_await vmm.wait_readable(never);
    co_await gateway.worker.deliver_audit(after(gateway.worker.connected() ? 2s : 0s));
    std::_Exit(0);
}

}  // namespace
}  // namespace berth::gateway

int main() {
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    // Whichever task ran out, it might be the one that keeps deadlines or the audit log.
    std::set_new_handler([] { std::_Exit(ENOMEM); });
    try {
        if (::getuid() != 0 || ::getgid() == 0) throw std::invalid_argument("only `berth serve` starts this program");
        berth::run_event_loop(berth::gateway::run);
    } catch (const std::exception& error) {
        std::ignore = std::fprintf(stderr, "%s\n", error.what());
    }
    return 1;
}
