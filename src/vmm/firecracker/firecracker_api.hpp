// The two sockets in a Firecracker's jail. It runs a hostile guest, so its replies are bounded like the guest's.
#pragma once

#include "base/async/socket.hpp"
#include "base/process/subprocess.hpp"
#include "base/record.hpp"

namespace berth::vmm {

constexpr const char* api_socket = "api.sock";
constexpr const char* vsock_socket = "vsock.sock";

class FirecrackerApi {
public:
    FirecrackerApi(Executor executor, const Subprocess& process) : executor_(std::move(executor)), process_(process) {}

    Task<> wait_until_listening(Deadline deadline);

    /// Returns the reply's body. Throws with Firecracker's message, and the reason `refused`, unless it is a success.
    Task<std::string> call(std::string method, std::string path, json::object body = {}, Millis patience = 120s);

    /// A stream to a port of the guest, once something listens there.
    Task<Fd> connect_vsock(std::uint32_t port, Deadline deadline);

private:
    Fd connect(const char* name) const;
    Task<Fd> try_vsock(std::uint32_t port, Deadline deadline);
    void require_alive() const;

    Executor executor_;
    const Subprocess& process_;
    Semaphore turn_{1};
};

}  // namespace berth::vmm
