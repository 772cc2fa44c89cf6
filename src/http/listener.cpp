#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

#include "base/text.hpp"
#include "http/server.hpp"

namespace berth::http {

Listener Listener::open(const std::string& address) {
    const std::size_t colon = address.rfind(':');
    const std::string shown_host = address.substr(0, colon);
    const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
    const bool bracketed = shown_host.starts_with('[') && shown_host.ends_with(']');
    const std::string host = bracketed ? shown_host.substr(1, shown_host.size() - 2) : shown_host;
    if (host.empty() || parse_integer(port).value_or(-1) < 0 || parse_integer(port).value_or(0) > 65535) {
        throw Error(Code::invalid_request, "listen must be HOST:PORT, such as 127.0.0.1:8080, not " + quote(address));
    }

    const addrinfo hints{
        .ai_flags = AI_NUMERICSERV, .ai_family = host == "localhost" ? AF_INET : AF_UNSPEC, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int status = ::getaddrinfo(host.c_str(), port.c_str(), &hints, &found); status != 0) {
        throw Error(Code::invalid_request, "cannot listen on " + quote(address) + ": " + ::gai_strerror(status));
    }
    const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);
    Fd socket(check(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
    const int on = 1;
    ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (::bind(socket.get(), found->ai_addr, found->ai_addrlen) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
        const int number = errno;
        throw Error(number == EADDRINUSE ? Code::conflict : Code::internal,
                    system_error("listen on " + address, number).what());
    }

    // The port is at the same place in both families' addresses.
    sockaddr_in6 bound{};
    socklen_t size = sizeof bound;
    check(::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound), &size), "getsockname");
    return {std::move(socket), shown_host + ":" + std::to_string(ntohs(bound.sin6_port))};
}

}  // namespace berth::http
