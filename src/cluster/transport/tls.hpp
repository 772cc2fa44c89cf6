// A cluster's connections, over TCP and mutual TLS.
#pragma once

#include "base/async/socket.hpp"
#include "cluster/connection.hpp"
#include "cluster/transport/trust.hpp"

namespace berth::cluster {

/// An address is `HOST:PORT`. `threads` resolve and connect.
Dialer tls_dialer(Threads& threads, TlsContext context);

/// Hands each new connection to `accept`, until the listener is closed.
Task<> accept_tls(AsyncFd& listener, TlsContext context, std::function<void(std::shared_ptr<Connection>)> accept);

/// Trades the token for a certificate. Throws `unauthorized` if either side has another token.
Task<Credentials> join(Threads& threads, std::string address, std::string token, std::string name,
                       std::string mark = "");

}  // namespace berth::cluster
