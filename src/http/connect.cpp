#include <curl/curl.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <thread>

#include "base/error.hpp"
#include "http/client.hpp"

namespace berth::http {
namespace {

using Handle = std::unique_ptr<void, void (*)(void*)>;

/// Until either side closes.
void carry_tls(Handle handle, int secure, Fd plain) {
    std::array<char, 16U << 10U> buffer;
    std::string to_server;
    std::string to_client;
    for (;;) {
        std::size_t count = 0;
        CURLcode outcome =
            to_client.empty() ? curl_easy_recv(handle.get(), buffer.data(), buffer.size(), &count) : CURLE_AGAIN;
        if (outcome != CURLE_AGAIN && count == 0) return;
        to_client.append(buffer.data(), count);
        const ssize_t got = to_server.empty() ? ::recv(plain.get(), buffer.data(), buffer.size(), MSG_DONTWAIT) : -1;
        if (got == 0) return;
        to_server.append(buffer.data(), std::max<ssize_t>(got, 0));

        std::size_t sent = 0;
        outcome =
            to_server.empty() ? CURLE_OK : curl_easy_send(handle.get(), to_server.data(), to_server.size(), &sent);
        const ssize_t given = ::send(plain.get(), to_client.data(), to_client.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        if ((outcome != CURLE_OK && outcome != CURLE_AGAIN) || (given < 0 && errno != EAGAIN)) return;
        to_server.erase(0, sent);
        to_client.erase(0, std::max<ssize_t>(given, 0));
        if (count != 0 || got > 0 || sent != 0 || given > 0) continue;

        const auto events = [](bool reads, bool writes) {
            return static_cast<short>((reads ? POLLIN : 0) | (writes ? POLLOUT : 0));
        };
        std::array<pollfd, 2> waits{{{secure, events(to_client.empty(), !to_server.empty()), 0},
                                     {plain.get(), events(to_server.empty(), !to_client.empty()), 0}}};
        ::poll(waits.data(), waits.size(), -1);
    }
}

}  // namespace

Fd connect_to(const std::string& url) {
    const bool secure = url.starts_with("https:");
    Handle handle(curl_easy_init(), curl_easy_cleanup);
    curl_easy_setopt(handle.get(), CURLOPT_URL, url.c_str());
    curl_easy_setopt(handle.get(), CURLOPT_PROTOCOLS_STR, "http,https");
    if (!secure) curl_easy_setopt(handle.get(), CURLOPT_PROXY, "");
    curl_easy_setopt(handle.get(), CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(handle.get(), CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(handle.get(), CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(handle.get(), CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(handle.get(), CURLOPT_NOSIGNAL, 1L);
    if (const CURLcode outcome = curl_easy_perform(handle.get()); outcome != CURLE_OK) {
        throw Error(Code::service_unavailable, std::string("no reply from the server: ") + curl_easy_strerror(outcome),
                    Reason::unreachable);
    }
    curl_socket_t socket = -1;
    curl_easy_getinfo(handle.get(), CURLINFO_ACTIVESOCKET, &socket);
    if (!secure) return Fd(check(::fcntl(socket, F_DUPFD_CLOEXEC, 0), "dup"));
    std::array<int, 2> ends{};
    check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    std::thread(carry_tls, std::move(handle), socket, Fd(ends[1])).detach();
    return Fd(ends[0]);
}

}  // namespace berth::http
