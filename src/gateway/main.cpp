// berth-gateway: all that one sandbox sends to the network is parsed here, and nowhere else.
//
// A worker starts it as `berth-gateway -name NAME VERSION GROUP`, with the descriptors of channel/gateway_messages.hpp.
#include <csignal>
#include <cstdio>

#include "gateway/confinement.hpp"
#include "gateway/tcp_service.hpp"
#include "gateway/udp_service.hpp"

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

Task<> run(Executor executor, gid_t group) {
    Gateway gateway(executor, Fd(fd::worker));
    AsyncFd vmm(executor, Fd(fd::vmm));
    confine(group);
    gateway.tasks.spawn("TCP", keep_serving(gateway, serve_tcp(gateway, Fd(fd::tcp))));
    gateway.tasks.spawn("UDP", keep_serving(gateway, serve_udp(gateway, Fd(fd::udp), Fd(fd::raw))));
    co_await vmm.wait_readable(never);
    co_await gateway.worker.deliver_audit(after(gateway.worker.connected() ? 2s : 0s));
    std::_Exit(0);
}

}  // namespace
}  // namespace berth::gateway

int main(int argc, char** argv) {
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    try {
        const auto group = static_cast<gid_t>(argc == 5 ? berth::parse_integer(argv[4]).value_or(0) : 0);
        if (group == 0) throw std::invalid_argument("only `berth serve` starts this program");
        berth::run_event_loop(
            [&](berth::Executor executor) { return berth::gateway::run(std::move(executor), group); });
    } catch (const std::exception& error) {
        std::ignore = std::fprintf(stderr, "%s\n", error.what());
    }
    return 1;
}
