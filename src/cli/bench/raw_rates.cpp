#include "cli/bench/raw_rates.hpp"

#include <sys/socket.h>

#include "channel/conduit.hpp"
#include "channel/own_commands.hpp"
#include "model/network/guest_network.hpp"

namespace berth::cli::benchmark {
namespace {

/// Connects to ARGV[1], which is in its own namespace, and sends ARGV[2] bytes. With none, it reads to the end.
constexpr const char* tcp_peer = R"(
import socket, sys
block, size = bytearray(1 << 16), int(sys.argv[2])
with socket.create_connection((sys.argv[1], 9)) as peer:
    for _ in range(size >> 16):
        peer.sendall(block)
    while size == 0 and peer.recv_into(block):
        pass
)";

Task<std::unique_ptr<channel::Stream>> open_on(channel::Link& link, channel::Request request) {
    co_return link.open(request);
}

/// This and the next move `out` bytes out of the guest, or else `in` bytes into it.
Task<double> time_channel(BareVm& bare, std::int64_t out, std::int64_t in) {
    const std::string block(channel::max_input, '\0');
    const Clock::time_point start = Clock::now();
    channel::Conduit conduit(bare.link->open({channel::Call::zeros, out}));
    for (std::int64_t left = in; left > 0; left -= std::ssize(block)) co_await conduit.write(block);
    if (in != 0) conduit.end_input();
    for (channel::Frame frame; (frame = co_await conduit.next()).type == channel::FrameType::data;)
        out -= std::ssize(frame.payload);
    if (out != 0) throw Error(Code::internal, "the channel lost bytes");
    co_return millis_since(start);
}

Task<double> time_tcp(Executor executor, BareVm& bare, std::int64_t out, std::int64_t in) {
    const Deadline deadline = after(5min);
    AsyncFd listener(executor, Fd(check(::dup(bare.space.listeners.tcp.get()), "dup")));
    const channel::Opener open = [&](channel::Request request) { return open_on(*bare.link, std::move(request)); };
    auto peer = co_await channel::OwnCommand::start(
        open, {.argv = {"python3", "-c", tcp_peer, guest_network::router, std::to_string(out)}});
    if (!co_await listener.wait_readable(after(1min))) throw Error(Code::internal, "the guest did not connect");
    AsyncFd socket(executor, Fd(check(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept")));

    std::string block(256 * kib, '\0');
    const Clock::time_point start = Clock::now();
    for (std::int64_t left = in; left > 0; left -= std::ssize(block)) co_await socket.send(block, deadline);
    ::shutdown(socket.get(), SHUT_WR);
    while (const std::size_t count = co_await socket.read(block, deadline)) out -= static_cast<std::int64_t>(count);
    const double millis = millis_since(start);
    const std::optional<Exit> exit = co_await peer.wait(deadline);
    if (out != 0 || !exit || exit->code != 0)
        throw Error(Code::internal, "the guest's TCP failed: " + peer.last_words());
    co_return millis;
}

Task<> time_all(Executor executor, BareVm& bare, std::int64_t bytes, RawTimes& times) {
    co_await bare.link->resume({.clock = now()}, after(1min));
    // The first pass is for the guest to touch its buffers, and for an emulator to translate the code.
    for (const std::int64_t size : {bytes / 4, bytes}) {
        times.channel_out = co_await time_channel(bare, size, 0);
        times.channel_in = co_await time_channel(bare, 0, size);
        times.tcp_out = co_await time_tcp(executor, bare, size, 0);
        times.tcp_in = co_await time_tcp(executor, bare, 0, size);
    }
}

}  // namespace

RawTimes time_raw_transfers(const Floor& floor, std::int64_t bytes) {
    RawTimes times;
    floor.with_vms(1, [&](Executor executor, std::vector<BareVm>& vms) {
        return time_all(std::move(executor), vms[0], bytes, times);
    });
    return times;
}

}  // namespace berth::cli::benchmark
