#include "gateway/core/resolver.hpp"

#include <algorithm>

#include "base/async/socket.hpp"
#include "base/crypto/crypto.hpp"
#include "channel/frame.hpp"
#include "model/network/inet.hpp"

namespace berth::gateway {
namespace {

constexpr auto answer_time = 2s;
constexpr std::size_t attempts = 3;
constexpr std::uint32_t max_ttl = 300;
constexpr std::size_t max_entries = 4096;

/// Clients keep addresses beyond their time to live.
constexpr auto binding_time = 1h;

}  // namespace

Fd connect_udp(const SocketAddress& peer) {
    Fd socket(check(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
    const sockaddr_in address = to_sockaddr(peer);
    check(::connect(socket.get(), generic(address), sizeof address), "connect");
    return socket;
}

Fd tcp_socket() { return Fd(check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket")); }

Task<std::optional<std::string>> read_dns_message(Stream& stream, Deadline deadline) {
    std::string_view& input = stream.input();
    const auto size = [&] { return 2 + channel::read_big_endian(input.substr(0, 2)); };
    while (input.size() < size()) {
        if (!co_await stream.fill(deadline)) co_return std::nullopt;
    }
    std::string message(input.substr(2, size() - 2));
    input.remove_prefix(size());
    co_return message;
}

Task<> write_dns_message(Stream& stream, std::string message) {
    channel::append_big_endian(stream.output(), message.size(), 2);
    stream.write(message);
    co_await stream.flush();
}

void Resolver::use_servers(const std::vector<std::string>& servers) {
    servers_.clear();
    for (const std::string& server : servers)
        servers_.push_back(SocketAddress::parse(server).value_or(SocketAddress()));
}

Task<dns::Answer> Resolver::ask_over_tcp(SocketAddress server, std::uint16_t id, std::string name) {
    Stream stream(watchdog_, tcp_socket());
    co_await stream.connect(server, after(answer_time));
    co_await write_dns_message(stream, dns::make_query(id, name));
    const std::optional<std::string> reply = co_await read_dns_message(stream, after(answer_time));
    co_return dns::parse_answer(reply.value_or(""), id, name).value_or(dns::Answer());
}

Task<dns::Answer> Resolver::ask(SocketAddress server, std::string name) {
    const auto id = static_cast<std::uint16_t>(channel::read_big_endian(random_bytes(2)));
    const Deadline deadline = after(answer_time);
    try {
        AsyncFd socket(executor_, connect_udp(server));
        co_await socket.send(dns::make_query(id, name), deadline);
        for (std::string buffer(4 * kib, '\0'); Clock::now() < deadline;) {
            const std::size_t size = co_await socket.read(buffer, deadline);
            const std::optional<dns::Answer> answer = dns::parse_answer({buffer.data(), size}, id, name);
            if (!answer) continue;
            if (answer->truncated) co_return co_await ask_over_tcp(server, id, name);
            co_return *answer;
        }
    } catch (const Error&) {
        co_return dns::Answer();
    }
    co_return dns::Answer();
}

Task<dns::Answer> Resolver::resolve(std::string name) {
    const auto cached = [&]() -> std::optional<dns::Answer> {
        const auto found = cache_.find(name);
        if (found == cache_.end() || found->second.until <= Clock::now()) return std::nullopt;
        return found->second.answer;
    };
    if (std::optional<dns::Answer> answer = cached()) co_return std::move(*answer);
    const Deadline deadline = after(attempts * answer_time);
    const ScopeExit turn = co_await lookups_.acquire();

    dns::Answer answer = cached().value_or(dns::Answer());
    for (std::size_t i = 0; i < attempts && answer.status == dns::Status::failed; ++i) {
        if (servers_.empty() || Clock::now() > deadline) break;
        answer = co_await ask(servers_[i % servers_.size()], name);
        answer.ttl = std::min(answer.ttl, max_ttl);
        if (!answer.addresses.empty()) remember(name, answer);
    }
    co_return answer;
}

void Resolver::remember(const std::string& name, const dns::Answer& answer) {
    if (cache_.size() >= max_entries) cache_.clear();
    cache_[name] = {answer, after(std::chrono::seconds(answer.ttl))};
    for (const Address& address : answer.addresses) {
        if (bindings_.size() >= max_entries)
            bindings_.erase(
                std::ranges::min_element(bindings_, {}, [](const auto& binding) { return binding.second; }));
        bindings_[{address, name}] = after(binding_time);
    }
}

std::vector<std::string> Resolver::names_at(const Address& address) const {
    std::vector<std::string> names;
    for (auto at = bindings_.lower_bound({address, ""}); at != bindings_.end() && at->first.first == address; ++at) {
        if (at->second > Clock::now()) names.push_back(at->first.second);
    }
    return names;
}

void Resolver::forget_unless(const std::function<bool(const std::string&)>& allowed) {
    std::erase_if(cache_, [&](const auto& entry) { return !allowed(entry.first); });
    std::erase_if(bindings_, [&](const auto& binding) { return !allowed(binding.first.second); });
}

}  // namespace berth::gateway
