// `berth forward`.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "cli/client/api_client.hpp"
#include "cli/commands/commands.hpp"
#include "cli/terminal/output.hpp"
#include "model/network/address.hpp"

namespace berth::cli {
namespace {

Task<> carry_to_sandbox(AsyncFd& local, http::WebSocket& remote) {
    std::string buffer(64 * kib, '\0');
    while (const std::size_t count = co_await local.read(buffer, never))
        co_await remote.send(buffer.substr(0, count), true);
    co_await remote.send(R"({"type":"close_stdin"})");
}

Task<> carry_from_sandbox(AsyncFd& local, http::WebSocket& remote) {
    while (const std::optional<http::WebSocket::Message> message = co_await remote.read(never)) {
        if (message->binary) {
            if (co_await attempt(local.send(message->data, never))) break;
        } else if (parse_json(message->data).at("type") == "eof") {
            ::shutdown(local.get(), SHUT_WR);
        }
    }
    local.close();
    co_await remote.close();
}

class Forwarding {
public:
    Forwarding(ApiClient& client, std::string sandbox, const std::string& address, const std::string& ports)
        : client_(client), sandbox_(std::move(sandbox)) {
        const std::vector<std::string> parts = split(ports, ':');
        port_ = parse_port(parts.back()).value_or(0);
        if (port_ == 0 || parts.size() > 2)
            throw Error(Code::invalid_request, "expected PORT or LOCAL:PORT, not " + quote(ports));
        listener_ = http::Listener::open(address + ":" + parts[0]);
        open_session();
    }

    json::object describe() const { return {{"address", listener_.address}, {"port", port_}}; }

    Task<> run(Executor executor, TaskGroup& tasks) {
        AsyncFd listener(executor, std::move(listener_.socket));
        while (co_await listener.wait_readable(never)) {
            Fd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
            const int on = 1;
            const bool usable = ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0;
            if (usable) tasks.spawn("forward", serve(AsyncFd(executor, std::move(socket))));
            co_await sleep_for(usable ? 0ms : 50ms);
        }
    }

private:
    void open_session() {
        session_ =
            client_.call("POST", sandbox_ + "/port-sessions", json::object{{"port", port_}, {"protocol", "tcp"}});
        renew_at_ = now() + 12h;
    }

    Task<> carry(AsyncFd& local) {
        if (now() > renew_at_) open_session();
        const std::unique_ptr<http::WebSocket> remote = co_await client_.attach(session_, "half_close=true");
        co_await both(carry_to_sandbox(local, *remote), carry_from_sandbox(local, *remote));
    }

    Task<> serve(AsyncFd local) {
        if (const std::optional<Error> error = co_await attempt(carry(local))) note(error->what());
    }

    ApiClient& client_;
    std::string sandbox_;
    std::uint16_t port_ = 0;
    http::Listener listener_;
    json::value session_;
    Timestamp renew_at_ = 0;
};

Task<> forward_all(Executor executor, std::list<Forwarding>& forwardings) {
    TaskGroup tasks(executor);
    for (Forwarding& forwarding : forwardings) tasks.spawn("listen", forwarding.run(executor, tasks));
    co_await tasks.join(never);
}

}  // namespace

int forward(const Invocation& call, const std::string& sandbox, const std::vector<std::string>& ports,
            const std::string& address) {
    ApiClient client(Endpoint::of(call.config));
    const std::string path = client.sandbox_path(sandbox);
    std::list<Forwarding> forwardings;
    for (const std::string& pair : ports) {
        const json::object made = forwardings.emplace_back(client, path, address, pair).describe();
        print_line(call.json ? to_text(made) : cell(made.at("address")) + " -> " + cell(made.at("port")));
    }
    run_event_loop([&](Executor executor) { return forward_all(std::move(executor), forwardings); });
    return 0;
}

}  // namespace berth::cli
