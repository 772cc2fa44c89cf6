// What a TLS client says before anything is encrypted.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace berth::gateway {

struct ClientHello {
    std::string name;  ///< Canonical. Empty if there is none, or it is an address.
    bool offers_http = false;
    bool hides_name = false;  ///< It has the extension for an encrypted ClientHello.
};

inline bool starts_like_tls(std::string_view bytes) { return bytes.starts_with('\x16'); }

/// `bytes` are the first of a connection. Nothing if the hello goes on past them, in this record or another. Throws a
/// Refusal if it is malformed or over 32 KiB.
std::optional<ClientHello> parse_client_hello(std::string_view bytes);

}  // namespace berth::gateway
