#include "guest/streams/bridges.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "model/network/guest_network.hpp"

namespace berth::guest {
namespace {

using channel::FrameType;

/// Within one kernel a refusal comes at once. A server whose backlog is full is waited for by the first write.
template <class Address>
Fd dial(int family, const Address& address) {
    Fd socket(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
        errno != EINPROGRESS)
        return {};
    int error = 0;
    socklen_t size = sizeof error;
    ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    const int on = 1;
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return error == 0 ? std::move(socket) : Fd();
}

}  // namespace

void Bridges::add(StreamId stream, Helper helper, bool disposable) {
    ScopeExit watch = poller_.watch(helper.socket, EPOLLIN | EPOLLOUT | EPOLLET, [this, stream] { pump(stream); });
    bridges_.emplace(stream, Bridge{std::move(helper), disposable, std::move(watch)});
}

void Bridges::connect(StreamId stream, std::uint16_t port) {
    Fd socket = dial(AF_INET, sockaddr_in{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}});
    if (!socket) socket = dial(AF_INET6, sockaddr_in6{AF_INET6, htons(port), 0, in6addr_loopback});
    for (const char* address : {guest_network::guest, guest_network::own_name}) {
        if (!socket) socket = dial(AF_INET, sockaddr_in{AF_INET, htons(port), {::inet_addr(address)}});
    }
    if (!socket) {
        throw Error(Code::upstream_error, "nothing in the sandbox listens on port " + std::to_string(port),
                    Reason::port_closed);
    }
    add(stream, {std::move(socket)}, false);
    host_.send(stream, FrameType::event, "");
}

void Bridges::input(StreamId stream, std::string_view bytes) {
    const auto found = bridges_.find(stream);
    if (found == bridges_.end()) return;
    Bridge& bridge = found->second;
    // Most of the time a helper has room, and no copy has to wait.
    std::array<iovec, 2> parts{{{const_cast<char*>("."), 1}, {const_cast<char*>(bytes.data()), bytes.size()}}};
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    if (bridge.peer.process && bridge.input.empty() &&
        ::sendmsg(bridge.peer.socket.get(), &message, MSG_DONTWAIT) > 0) {
        bridge.owed += std::ssize(bytes);
    } else {
        bridge.input.emplace_back(bridge.peer.process ? "." : "").append(bytes);
    }
    pump(stream);
}

void Bridges::write(StreamId stream, Bridge& bridge) {
    const int socket = bridge.peer.socket.get();
    while (!bridge.input.empty()) {
        std::string& next = bridge.input.front();
        if (next.empty()) {
            ::shutdown(socket, SHUT_WR);
            bridge.input_ended = true;
        }
        ssize_t count = next.empty() ? 0 : ::send(socket, next.data(), next.size(), MSG_DONTWAIT);
        if (count < 0 && errno == EAGAIN) break;
        // What the peer said before it went is still passed on.
        if (count < 0) {
            bridge.input_refused = true;
            count = std::ssize(next);
        }
        bridge.owed += bridge.peer.process ? count - 1 : count;
        next.erase(0, count);
        if (next.empty()) bridge.input.pop_front();
    }
    if (bridge.owed >= channel::input_window / 4)
        host_.send(stream, FrameType::credit, std::to_string(std::exchange(bridge.owed, 0)));
}

/// This and the next return whether the stream has ended.
bool Bridges::read_messages(StreamId stream, const Bridge& bridge) {
    while (host_.has_credit(stream)) {
        const ssize_t count = ::recv(bridge.peer.socket.get(), buffer_.data(), buffer_.size(), MSG_DONTWAIT);
        if (count < 0 && errno == EAGAIN) break;
        // A helper that left input unread is reported ahead of its last messages.
        if (count < 0 && errno == ECONNRESET) continue;
        if (count <= 0) {
            host_.fail(stream, {Code::internal, "the guest's process for this request was killed, perhaps for memory"});
            return true;
        }
        const auto type = static_cast<FrameType>(buffer_[0]);
        host_.send(stream, type, std::string_view(buffer_).substr(1, count - 1));
        if (type == FrameType::close) return true;
    }
    return false;
}

bool Bridges::read_bytes(StreamId stream, Bridge& bridge) {
    while (!bridge.output_ended && host_.has_credit(stream)) {
        const ssize_t count = ::read(bridge.peer.socket.get(), buffer_.data(), buffer_.size());
        if (count < 0 && errno == EAGAIN) break;
        if (count < 0) {
            host_.fail(stream, {Code::upstream_error, system_error("the connection in the sandbox failed").what()});
            return true;
        }
        bridge.output_ended = count == 0;
        host_.send(stream, count == 0 ? FrameType::event : FrameType::data, std::string_view(buffer_).substr(0, count));
    }
    if (!bridge.output_ended || (!bridge.input_ended && !bridge.input_refused)) return false;
    bridge.input_refused
        ? host_.fail(stream, {Code::upstream_error, "the server in the sandbox has closed the connection"})
        : host_.reply(stream);
    return true;
}

void Bridges::pump(StreamId stream) {
    const auto found = bridges_.find(stream);
    if (found == bridges_.end()) return;
    Bridge& bridge = found->second;
    buffer_.resize(max_helper_message);
    write(stream, bridge);
    if (bridge.peer.process ? read_messages(stream, bridge) : read_bytes(stream, bridge)) bridges_.erase(found);
}

void Bridges::abandon(StreamId stream) {
    const auto bridge = bridges_.extract(stream);
    if (!bridge) return;
    const Helper& peer = bridge.mapped().peer;
    // A command that has yet to be executed has a copy of the socket, so closing it may not be enough.
    if (peer.process) ::shutdown(peer.socket.get(), SHUT_RDWR);
    if (bridge.mapped().disposable) peer.kill();
}

void Bridges::abandon_all() {
    while (!bridges_.empty()) abandon(bridges_.begin()->first);
}

}  // namespace berth::guest
