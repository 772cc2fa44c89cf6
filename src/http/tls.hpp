// TLS for the server. It relays between a client's socket and a plain one, so nothing else has to know of it.
#pragma once

#include "base/async/socket.hpp"

struct ssl_ctx_st;

namespace berth::http {

class Tls {
public:
    /// From PEM files. The first may hold a chain.
    Tls(const Path& certificate, const Path& key);

    /// Runs `conversation`, which has the other end of `plain`, and gives the client a moment to read its last.
    Task<> relay(Fd client, Fd plain, Task<> conversation) const;

private:
    std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace berth::http
