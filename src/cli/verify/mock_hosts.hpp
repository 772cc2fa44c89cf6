// Hosts that keep a record of all that reaches them, in a network namespace of their own with no way out.
#pragma once

#include <mutex>
#include <thread>

#include "base/crypto/certificates.hpp"
#include "base/fs/files.hpp"

namespace berth::cli::verification {

namespace mock {
constexpr const char* own_address = "203.0.113.1";  ///< Of the namespace that they are made from.
constexpr const char* resolver = "198.51.100.53";
constexpr const char* usual = "198.51.100.10";  ///< Of every name but the next two. Its certificate is allowed.test's.
constexpr const char* second = "198.51.100.11";
constexpr const char* in_private_range = "10.9.8.7";
constexpr const char* unnamed = "198.51.100.66";
}  // namespace mock

/// Each address echoes the head of a request on ports 22, 80, 443 and 8080, and takes datagrams on port 7.
class MockHosts {
public:
    /// Moves the calling thread into a new namespace, from which only these can be reached.
    MockHosts();

    std::string root_certificate() const { return openssl::to_pem(root_.certificate); }

    /// Whether `text` has arrived, at `address` unless that is empty.
    bool received(std::string_view text, std::string_view address = "") const;

private:
    void serve(const std::stop_token& stop);
    void answer_stream(const Fd& listener);
    void answer_datagram(const Fd& socket);
    void note(std::string address, std::string bytes);

    openssl::Issuer root_;
    std::vector<Fd> listeners_;
    std::vector<Fd> datagram_sockets_;
    mutable std::mutex mutex_;
    std::vector<std::pair<std::string, std::string>> arrivals_;
    std::jthread thread_;
};

/// Bound in the calling thread's namespace, and listening if it is a stream. It does not block.
Fd bound_socket(int type, const char* address, std::uint16_t port);

}  // namespace berth::cli::verification
