#include "vmm/firecracker/firecracker_api.hpp"

#include <sys/socket.h>

#include <array>

#include "gateway/codec/http1.hpp"

namespace berth::vmm {
namespace {

constexpr std::size_t max_reply = 16 * kib;

/// The status and the body, once `input` holds all of a response.
std::optional<std::pair<int, std::string>> parse_reply(std::string_view input) {
    gateway::Http1Reader reader(gateway::Http1Reader::Kind::response);
    const std::optional<gateway::Head> head = reader.head(input);
    if (!head || input.size() < head->length.value_or(0)) return std::nullopt;
    return std::pair(head->status, std::string(input));
}

}  // namespace

void FirecrackerApi::require_alive() const {
    if (process_.wait(Clock::now())) throw Error(Code::internal, "Firecracker has ended");
}

Fd FirecrackerApi::connect(const char* name) const {
    const Fd root(::open(("/proc/" + std::to_string(process_.pid()) + "/root").c_str(), O_PATH | O_CLOEXEC));
    // After the open, so that it cannot be the root of another process with the same pid.
    require_alive();
    return connect_unix(path_of(root) / name);
}

Task<> FirecrackerApi::wait_until_listening(Deadline deadline) {
    for (auto pause = 500us;; pause = std::min<std::chrono::microseconds>(pause * 9 / 8, 50ms)) {
        require_alive();
        try {
            connect(api_socket);
            co_return;
        } catch (const Error&) {
            if (Clock::now() > deadline) throw;
        }
        co_await sleep_for(pause);
    }
}

Task<std::string> FirecrackerApi::call(std::string method, std::string path, json::object body, Millis patience) {
    const ScopeExit turn = co_await turn_.acquire();
    const Deadline deadline = after(patience);
    const std::string content = body.empty() ? "" : to_text(body);
    std::string request;
    gateway::Http1Writer().head(request,
                                {.method = method,
                                 .target = path,
                                 .authority = "firecracker",
                                 .fields = {{"Content-Type", "application/json"}},
                                 .length = content.size()},
                                false);
    AsyncFd socket(executor_, connect(api_socket));
    co_await socket.send(request + content, deadline);

    std::string input;
    std::array<char, 2 * kib> buffer;
    std::optional<std::pair<int, std::string>> reply;
    while (!(reply = parse_reply(input))) {
        const std::size_t count = co_await socket.read(buffer, deadline);
        if (count == 0 || input.size() > max_reply) throw Error(Code::internal, "Firecracker did not answer " + path);
        input.append(buffer.data(), count);
    }
    const auto& [status, text] = *reply;
    if (status / 100 == 2) co_return text;
    if (text.contains("No space left"))
        throw Error(Code::capacity_unavailable, "the storage pool is full", Reason::disk_full);
    throw Error(Code::internal, "Firecracker refused " + path + ": " + printable(text, 500), Reason::refused);
}

/// Empty if nothing listens yet.
Task<Fd> FirecrackerApi::try_vsock(std::uint32_t port, Deadline deadline) {
    Fd stream = connect(vsock_socket);
    AsyncFd socket(executor_, Fd(check(::fcntl(stream.get(), F_DUPFD_CLOEXEC, 0), "dup")));
    co_await socket.send("CONNECT " + std::to_string(port) + "\n", deadline);
    // Byte by byte, since what follows the line is the guest's.
    for (std::string line; !line.ends_with('\n');) {
        if (!co_await socket.wait_readable(deadline))
            throw Error(Code::service_unavailable, "the guest did not answer in time");
        char next = 0;
        if (line.size() > 32 || ::read(stream.get(), &next, 1) != 1) co_return Fd();
        line += next;
    }
    co_return stream;
}

Task<Fd> FirecrackerApi::connect_vsock(std::uint32_t port, Deadline deadline) {
    for (;;) {
        if (Fd stream = co_await try_vsock(port, deadline)) co_return stream;
        if (Clock::now() > deadline) throw Error(Code::service_unavailable, "the guest did not answer in time");
        co_await sleep_for(20ms);
    }
}

}  // namespace berth::vmm
