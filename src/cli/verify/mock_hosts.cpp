#include "cli/verify/mock_hosts.hpp"

#include <fmt/format.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sched.h>

#include <array>

#include "base/error.hpp"
#include "base/process/own_thread.hpp"
#include "base/process/subprocess.hpp"
#include "base/text.hpp"
#include "channel/frame.hpp"
#include "model/network/inet.hpp"

namespace berth::cli::verification {
namespace {

constexpr std::size_t max_arrivals = 10'000;
constexpr std::size_t dns_header = 12;

void run_ip(const std::vector<std::string>& commands) {
    for (const std::string& command : commands) run_program(split("ip " + command, ' '), after(60s));
}

SocketAddress local_end(const Fd& socket) {
    sockaddr_in address{};
    socklen_t size = sizeof address;
    ::getsockname(socket.get(), generic(address), &size);
    return from_sockaddr(address);
}

/// Every question gets one A record.
std::string dns_reply(std::string query) {
    const char* address = query.contains("private")  ? mock::in_private_range
                          : query.contains("second") ? mock::second
                                                     : mock::usual;
    query.resize(std::min(query.size(), query.find('\0', dns_header) + 5));
    query.replace(2, dns_header - 2, std::string("\x81\x80\0\1\0\1\0\0\0\0", 10));
    query.append("\xc0\x0c\0\1\0\1\0\0\0\0\0\4", 12);
    channel::append_big_endian(query, Address::parse(address).value_or(Address()).v4(), 4);
    return query;
}

/// Null if the handshake fails.
openssl::Bio accept_tls(openssl::Bio plain, const openssl::Issuer& root, const std::string& name) {
    const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
    const openssl::Key key = openssl::make_key();
    const openssl::Certificate leaf = openssl::issue(root, openssl::Role::leaf, name, key, now() + 24h);
    openssl::require(SSL_CTX_use_cert_and_key(context.get(), leaf.get(), key.get(), nullptr, 1) == 1,
                     "use a certificate");
    openssl::Bio tls(BIO_push(BIO_new_ssl(context.get(), 0), plain.release()));
    return BIO_do_handshake(tls.get()) == 1 ? std::move(tls) : nullptr;
}

}  // namespace

Fd bound_socket(int type, const char* address, std::uint16_t port) {
    Fd socket(check(::socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
    const sockaddr_in where = to_sockaddr({Address::parse(address).value_or(Address()), port});
    check(::bind(socket.get(), generic(where), sizeof where), "bind");
    if (type == SOCK_STREAM) check(::listen(socket.get(), 64), "listen");
    return socket;
}

MockHosts::MockHosts() : root_{openssl::make_key()} {
    root_.certificate = openssl::issue(root_, openssl::Role::root, "Berth's mock hosts", root_.key, now() + 24h);
    check(::unshare(CLONE_NEWNET), "make a network namespace");
    on_own_thread([this, home = ::gettid()] {
        check(::unshare(CLONE_NEWNET), "make a network namespace");
        run_ip({"link set lo up", fmt::format("link add name in type veth peer name out netns {}", home),
                "address add 203.0.113.2/30 dev in", "link set dev in up", "route add local 198.51.100.0/24 dev lo",
                fmt::format("route add local {} dev lo", mock::in_private_range)});
        for (const std::uint16_t port : {22, 80, 443, 8080})
            listeners_.push_back(bound_socket(SOCK_STREAM, "0.0.0.0", port));
        datagram_sockets_.push_back(bound_socket(SOCK_DGRAM, mock::resolver, 53));
        datagram_sockets_.push_back(bound_socket(SOCK_DGRAM, "0.0.0.0", 7));
    });
    run_ip({"link set lo up", fmt::format("address add {}/30 dev out", mock::own_address), "link set dev out up",
            "route add 198.51.100.0/24 via 203.0.113.2",
            fmt::format("route add {} via 203.0.113.2", mock::in_private_range)});
    thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
}

void MockHosts::serve(const std::stop_token& stop) {
    std::vector<pollfd> all;
    for (const auto* sockets : {&listeners_, &datagram_sockets_}) {
        for (const Fd& socket : *sockets) all.push_back({socket.get(), POLLIN, 0});
    }
    while (!stop.stop_requested()) {
        if (::poll(all.data(), all.size(), 100) <= 0) continue;
        for (const Fd& listener : listeners_) answer_stream(listener);
        for (const Fd& socket : datagram_sockets_) answer_datagram(socket);
    }
}

void MockHosts::answer_stream(const Fd& listener) {
    const Fd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) return;
    const timeval patience{10, 0};
    ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const auto [address, port] = local_end(socket);
    openssl::Bio stream(BIO_new_socket(socket.get(), BIO_NOCLOSE));
    if (port == 443)
        stream = accept_tls(std::move(stream), root_, address.str() == mock::second ? "second.test" : "allowed.test");

    std::string head;
    std::array<char, 4 * kib> buffer;
    while (stream && head.size() < 16 * kib && !head.contains("\r\n\r\n")) {
        const int count = BIO_read(stream.get(), buffer.data(), buffer.size());
        if (count <= 0) break;
        head.append(buffer.data(), count);
    }
    note(address.str(), head);
    const std::string reply =
        fmt::format("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}", head.size(), head);
    if (stream) BIO_write(stream.get(), reply.data(), static_cast<int>(reply.size()));
}

void MockHosts::answer_datagram(const Fd& socket) {
    std::string message(2 * kib, '\0');
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    const ssize_t count = ::recvfrom(socket.get(), message.data(), message.size(), 0, generic(peer), &size);
    if (count < 0) return;
    message.resize(count);
    note("", message);
    if (local_end(socket).port != 53 || message.find('\0', dns_header) == std::string::npos) return;
    const std::string reply = dns_reply(message);
    ::sendto(socket.get(), reply.data(), reply.size(), 0, generic(peer), size);
}

void MockHosts::note(std::string address, std::string bytes) {
    const std::scoped_lock lock(mutex_);
    if (arrivals_.size() < max_arrivals) arrivals_.emplace_back(std::move(address), std::move(bytes));
}

bool MockHosts::received(std::string_view text, std::string_view address) const {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(arrivals_, [&](const auto& arrival) {
        return (address.empty() || arrival.first == address) && arrival.second.contains(text);
    });
}

}  // namespace berth::cli::verification
